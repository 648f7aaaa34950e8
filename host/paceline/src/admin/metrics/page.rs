//! Samples are gathered owner by owner, and the format wants them family by family.

use std::collections::BTreeMap;
use std::fmt;

use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric, NoLabelSet};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;

use crate::engine::Histogram;
use crate::model::Printable;

type Labels = Vec<(&'static str, String)>;

#[derive(Default)]
pub struct Page(BTreeMap<&'static str, Family>);

struct Family {
    help: &'static str,
    kind: MetricType,
    samples: Vec<(Labels, Sample)>,
}

enum Sample {
    Scalar(Box<dyn EncodeMetric>),
    Histogram { sum: f64, buckets: Vec<(f64, u64)> },
}

/// Writes samples that have the same labels. A counter is named without its `_total`.
pub struct Series<'a> {
    page: &'a mut Page,
    labels: Labels,
}

impl Page {
    pub fn series<const N: usize>(&mut self, labels: [(&'static str, &str); N]) -> Series<'_> {
        Series { page: self, labels: labels.into_iter().map(label).collect() }
    }

    pub fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        for (name, family) in &self.0 {
            let mut encoder = encoder.encode_descriptor(name, family.help, None, family.kind)?;
            for (labels, sample) in &family.samples {
                let mut encoder = encoder.encode_family(labels)?;
                match sample {
                    Sample::Scalar(scalar) => scalar.encode(encoder)?,
                    Sample::Histogram { sum, buckets } => {
                        let count = buckets.iter().map(|(_, count)| count).sum();
                        encoder.encode_histogram::<NoLabelSet>(*sum, count, buckets, None)?;
                    }
                }
            }
        }
        Ok(())
    }
}

impl Series<'_> {
    /// With one more label.
    pub fn with(&mut self, name: &'static str, value: &str) -> Series<'_> {
        let labels = self.labels.iter().cloned().chain([label((name, value))]).collect();
        Series { page: self.page, labels }
    }

    pub fn counter(&mut self, name: &'static str, help: &'static str, total: u64) {
        self.scalar(name, help, ConstCounter::new(total));
    }

    pub fn seconds_counter(&mut self, name: &'static str, help: &'static str, seconds: f64) {
        self.scalar(name, help, ConstCounter::new(seconds));
    }

    pub fn gauge(&mut self, name: &'static str, help: &'static str, value: usize) {
        self.scalar(name, help, ConstGauge::new(value as i64));
    }

    pub fn seconds_gauge(&mut self, name: &'static str, help: &'static str, seconds: f64) {
        self.scalar(name, help, ConstGauge::new(seconds));
    }

    /// `bounds` are the histogram's own, in seconds.
    pub fn histogram(
        &mut self,
        name: &'static str,
        help: &'static str,
        histogram: &Histogram,
        bounds: impl Iterator<Item = f64>,
    ) {
        let buckets = bounds.chain([f64::INFINITY]).zip(histogram.counts.iter().copied()).collect();
        self.add(
            name,
            help,
            MetricType::Histogram,
            Sample::Histogram { sum: histogram.sum.as_secs_f64(), buckets },
        );
    }

    fn scalar(&mut self, name: &'static str, help: &'static str, value: impl EncodeMetric + 'static) {
        self.add(name, help, value.metric_type(), Sample::Scalar(Box::new(value)));
    }

    fn add(&mut self, name: &'static str, help: &'static str, kind: MetricType, sample: Sample) {
        let family = self.page.0.entry(name).or_insert(Family { help, kind, samples: Vec::new() });
        family.samples.push((self.labels.clone(), sample));
    }
}

/// The encoder escapes what the format needs, which leaves what a terminal would obey.
fn label((name, value): (&'static str, &str)) -> (&'static str, String) {
    (name, Printable(value).to_string())
}
