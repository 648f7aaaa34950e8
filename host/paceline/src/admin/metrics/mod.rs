//! Prometheus metrics, worked out at each scrape from what the status reports count anyway. No label holds a
//! key, a subject, an error or a pool's member, so the number of series does not grow with the work.

mod compatible;
mod controllers;
mod page;
mod policies;
mod pools;
mod quotas;

use std::fmt;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, prometheus_text};
use prometheus_client::registry::Registry;

use super::census;
use crate::controller::Measurements;
use page::Page;

pub(super) fn render() -> String {
    let mut registry = Registry::default();
    registry.register_collector(Box::new(Process));
    let mut text = String::new();
    prometheus_text::encode(&mut text, &registry).expect("a String takes any text");
    text
}

#[derive(Debug)]
struct Process;

impl Collector for Process {
    fn encode(&self, encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let mut page = Page::default();
        page.series([("version", env!("CARGO_PKG_VERSION"))]).gauge(
            "paceline_build_info",
            "Always 1, with the library's version.",
            1,
        );
        for controller in census::controllers() {
            let (status, measurements) = (controller.status(), Measurements::of(&controller.handle));
            compatible::write(&mut page, &status, &measurements);
            controllers::write(&mut page, &status, &measurements.tallies);
        }
        census::quotas().iter().for_each(|quota| quotas::write(&mut page, quota));
        census::pools().iter().for_each(|pool| pools::write(&mut page, pool));
        page.encode(encoder)
    }
}
