// Shows the keys a page at a time, so that the browser lays out only a few of thousands.
const list = document.getElementById("keys");
const search = document.getElementById("search");
const input = search.querySelector("input");
const more = document.getElementById("more");
const page = Number(list.dataset.page);
const rows = Array.from(list.children, (row) => ({ row, text: row.firstChild.textContent.toLowerCase() }));
let room = page;

function show() {
  const wanted = input.value.toLowerCase();
  let matches = 0;
  for (const { row, text } of rows) {
    const hidden = !(text.includes(wanted) && matches++ < room);
    if (row.hidden !== hidden) row.hidden = hidden;
  }
  const [shown, all] = [Math.min(room, matches), matches].map((count) => count.toLocaleString("en"));
  search.querySelector("output").textContent = `${shown} of ${all} shown`;
  more.hidden = matches <= room;
}

input.addEventListener("input", () => {
  room = page;
  show();
});
more.addEventListener("click", () => {
  room *= 2;
  show();
});
search.hidden = rows.length <= page;
// A link may name the filter: page.html#shop/
input.value = new URLSearchParams(`filter=${location.hash.slice(1)}`).get("filter");
show();
