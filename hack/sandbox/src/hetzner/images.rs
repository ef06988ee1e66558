//! System images and snapshots.

use jiff::Timestamp;

use super::catalogue::LONG_AGO;
use super::labels::Labels;

#[derive(Clone)]
pub struct Image {
    pub id: i64,
    /// Snapshots have none.
    pub name: Option<String>,
    pub description: String,
    pub os_flavor: String,
    pub os_version: Option<String>,
    pub arm: bool,
    pub disk_gb: u32,
    pub labels: Labels,
    pub created: Timestamp,
    pub unavailable_after: Option<Timestamp>,
    /// A newer build has taken over the name; this one is reachable by ID alone.
    pub superseded: bool,
}

impl Image {
    pub fn kind(&self) -> &'static str {
        if self.name.is_some() { "system" } else { "snapshot" }
    }

    pub fn usable(&self, now: Timestamp) -> bool {
        self.unavailable_after.is_none_or(|end| now < end)
    }

    pub fn goes_by(&self, name: &str) -> bool {
        !self.superseded && self.name.as_deref() == Some(name)
    }
}

pub fn system_images() -> Vec<Image> {
    let mut images = Vec::new();
    let mut id = 160_000_000;
    for (flavor, version) in [("ubuntu", "22.04"), ("ubuntu", "24.04"), ("debian", "12"), ("debian", "13")] {
        for arm in [false, true] {
            id += 1;
            images.push(Image {
                id,
                name: Some(format!("{flavor}-{version}")),
                description: format!("{flavor} {version}"),
                os_flavor: flavor.into(),
                os_version: Some(version.into()),
                arm,
                disk_gb: 5,
                labels: Labels::new(),
                created: LONG_AGO,
                unavailable_after: None,
                superseded: false,
            });
        }
    }
    images
}
