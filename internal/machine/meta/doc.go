// Package meta is the metadata shard: topics and their settings, ID sets, nodes, where
// every shard lives, users, and the keys that fingerprint IDs.
//
// Every node holds it. Apply only changes a private View, and Flush publishes an
// immutable copy, so readers take no lock. Apply never creates or removes a shard:
// the node's reconciler makes the node match the View, and View.ChangedSince tells it where to look.
//
// Views share what has not changed, so a command's cost does not grow with the number of topics.
// A command replaces a Topic, Node or Placement, and never changes one in place. It also
// checks everything before it changes anything, since a refusal is not rolled back.
package meta
