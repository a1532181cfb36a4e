// Package release holds this build to what released builds have stored and sent. It has only tests.
//
// testdata has an archive for each release: the directories of a single node and of a cluster,
// killed and stopped cleanly, and a backup of each. `make fixtures` writes one. `make upgrade`
// upgrades a running cluster.
package release
