//! `prices`: what an hour of a core, a GiB of memory and a GPU costs, on each kind of node.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::format::{self, At};
use super::partitions::{DEFAULT_PARTITION, Partition};
use super::problem::Findings;
use super::text::{quoted, some_of};
use super::values::{Money, Text};

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Price {
    pub core_hour: f64,
    pub gib_hour: f64,
    pub gpu_hour: f64,
}

impl Price {
    fn except(self, [core, gib, gpu]: [Option<Money>; 3]) -> Self {
        let or = |given: Option<Money>, inherited| given.map_or(inherited, |Money(price)| price);
        Self {
            core_hour: or(core, self.core_hour),
            gib_hour: or(gib, self.gib_hour),
            gpu_hour: or(gpu, self.gpu_hour),
        }
    }

    fn except_spot(self, spot: &Option<format::SpotPrices>) -> Self {
        spot.as_ref().map_or(self, |spot| self.except([spot.core_hour, spot.gib_hour, spot.gpu_hour]))
    }
}

/// For each partition, the price on its on-demand nodes and that on its spot nodes. It is stored with the bill.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Prices(BTreeMap<String, (Price, Price)>);

impl Prices {
    pub(super) fn build(file: &format::Prices, partitions: &[Partition], found: &mut Findings) -> Self {
        let on_demand = Price::default().except([file.core_hour, file.gib_hour, file.gpu_hour]);
        let spot = on_demand.except_spot(&file.spot);
        let mut prices: BTreeMap<_, _> =
            partitions.iter().map(|partition| (partition.name.clone(), (on_demand, spot))).collect();
        for (Text(name), At { value: own, at }) in file.partitions.iter().flatten() {
            let given = [own.core_hour, own.gib_hour, own.gpu_hour];
            match prices.get_mut(name) {
                Some(both) => *both = (on_demand.except(given), spot.except(given).except_spot(&own.spot)),
                None => {
                    let known = some_of(partitions.iter().map(|partition| partition.name.as_str()));
                    found.error(
                        *at,
                        format!("there is no partition {} to price; name one of {known}", quoted(name)),
                    );
                }
            }
        }
        Self(prices)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// A partition that the policy lacks has the prices of the default one. Without `prices`, all is free.
    pub fn of(&self, partition: &str, is_spot: bool) -> Price {
        let (on_demand, spot) =
            self.0.get(partition).or(self.0.get(DEFAULT_PARTITION)).copied().unwrap_or_default();
        if is_spot { spot } else { on_demand }
    }
}

#[cfg(test)]
mod tests {
    use crate::policy::Policy;

    fn parse(prices: &str) -> Result<Policy, String> {
        let partitions = "partitions: {gpu: {nodeSelector: {pool: gpu}}}";
        Policy::parse(&format!("version: 1\nqueues: [{{name: a}}]\n{partitions}\nprices: {prices}"))
            .map_err(|problems| problems.to_string())
    }

    #[test]
    fn the_most_specific_price_counts() {
        let text = "{coreHour: 4, gibHour: 1, spot: {coreHour: 2, gibHour: 0}, \
                    partitions: {gpu: {coreHour: 5, gpuHour: '90', spot: {gpuHour: 30}}}}";
        let prices = parse(text).unwrap().prices;
        let of = |partition, is_spot| {
            let price = prices.of(partition, is_spot);
            [price.core_hour, price.gib_hour, price.gpu_hour]
        };
        assert_eq!([of("default", false), of("gone", true)], [[4.0, 1.0, 0.0], [2.0, 0.0, 0.0]]);
        assert_eq!([of("gpu", false), of("gpu", true)], [[5.0, 1.0, 90.0], [5.0, 0.0, 30.0]]);
    }

    #[test]
    fn a_price_that_could_be_misread_is_refused_with_its_remedy() {
        for (prices, wanted) in [
            ("{coreHour: $0.04}", "with a point and no currency"),
            ("{coreHour: '0,04'}", "with a point and no currency"),
            ("{coreHour: -1}", "is not a price"),
            ("{coreHour: }", "has no value"),
            ("{partitions: {gpus: {gpuHour: 1}}}", "there is no partition \"gpus\" to price"),
        ] {
            let message = parse(prices).unwrap_err();
            assert!(message.contains(wanted) && message.contains("4"), "{message}");
        }
    }
}
