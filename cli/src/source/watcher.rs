//! Finds a cluster again after a restart.

use anyhow::Result;
use waitscope::Overview;
use waitscope::model::Text;

use super::contents::Source;
use super::place::Place;

/// Keeps reading one cluster, whose segment is a new file after each full restart.
pub struct Watcher {
    place: Place,
    cluster: Option<Text>,
    source: Option<Source>,
}

impl Watcher {
    pub fn new(place: Place) -> Self {
        Self { place, cluster: None, source: None }
    }

    /// The cluster's present segment or, if it has none, its history.
    pub fn history(&mut self) -> Result<&Source> {
        let is_one_file = self.place.file.as_ref().is_some_and(|file| !file.is_dir());
        let kept =
            self.source.take().filter(|source| is_one_file || source.info().is_ok_and(|it| it.running));
        let source = match (kept, self.cluster.as_ref().filter(|_| self.place.file.is_none())) {
            (Some(source), _) => source,
            (None, Some(cluster)) if self.place.data_directory().is_none() => {
                let named = Place { pgdata: Some((**cluster).into()), directory: None, ..self.place.clone() };
                self.place.open_cluster(Some(cluster)).or_else(|_| named.open_history())?
            }
            (None, _) => self.place.open_history()?,
        };
        self.cluster = source.info()?.data_directory;
        Ok(self.source.insert(source))
    }

    /// An overview of the cluster's present segment, and that segment.
    pub fn read(&mut self) -> Result<(Overview, &Source)> {
        let is_current =
            |source: &Source| self.place.file.is_some() || source.info().is_ok_and(|info| info.running);
        let source = match self.source.take().filter(is_current) {
            Some(source) => source,
            None => self.place.open_cluster(self.cluster.as_ref())?,
        };
        let source = self.source.insert(source);
        let overview = source.overview()?;
        self.cluster.clone_from(&overview.snapshot.info.data_directory);
        Ok((overview, source))
    }
}
