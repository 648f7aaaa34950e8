use crate::support::{Rig, config, named};

const IN_ORDER: &str = "[balance]\npolicy = 'round-robin'\nsettings.random_start = false\n";

#[test]
fn a_shadow_is_compared_through_updates_and_never_obeyed() {
    let shadow = "[shadow.balance]\npolicy = 'least-conn'\nsettings.random_start = false";
    let mut rig = Rig::new(&config(&format!("{IN_ORDER}{shadow}")), named("ab"));
    assert_eq!(rig.calls(2, ""), "ab");
    let _open = rig.start("");
    rig.update(named("ab").into_iter().map(|member| member.with_labels([("new", "")])).collect());
    assert_eq!([rig.call("one"), rig.call("two")], ["b", "a"]);

    let comparison = rig.status().shadow.unwrap().comparison;
    assert_eq!((comparison.asked, comparison.agreed, comparison.other), (5, 4, 1));
    let last = comparison.last.unwrap();
    assert_eq!([last.key, last.real, last.shadow], ["two", "a", "b"]);
    rig.swap(&config(IN_ORDER));
    assert_eq!(rig.status().shadow, None);
}

#[test]
fn a_shadow_that_refuses_the_members_stops_no_update() {
    let shadow = "[shadow.balance]\npolicy = 'maglev'\nsettings.table_size = 2";
    let mut rig = Rig::new(&config(&format!("{IN_ORDER}{shadow}")), named("ab"));
    rig.update(named("abc"));
    assert_eq!(rig.calls(3, ""), "abc");
    let status = rig.status().shadow.unwrap();
    assert!(status.policies[0].last_fault.as_ref().unwrap().contains("too small for 3 members"));

    rig.update(named("a"));
    rig.call("");
    let comparison = rig.status().shadow.unwrap().comparison;
    assert_eq!((comparison.unanswered, comparison.agreed), (3, 1));
}
