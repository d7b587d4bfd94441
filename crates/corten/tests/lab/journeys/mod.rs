//! Whole clusters, through Cluster API's real managers and clusterctl. Tests start in the order of their names, and
//! these wait the longest, so short ones must come after them.

mod beskar7;
mod maas;
mod metal3;
mod moves;
