// Package meta is the metadata shard: topics and their settings, ID sets, nodes, where
// every shard lives, users, and the keys that fingerprint IDs.
//
// Every node holds it. Apply only changes a private View, and Flush publishes an
// immutable copy, so readers take no lock. Apply never creates or removes a shard:
// the broker's reconciler makes the node match the View.
//
// A View's maps are copied when it is published, but what they point to is shared. So a
// command replaces a Topic, Node or Placement, and never changes one in place. It also
// checks everything before it changes anything, since a refusal is not rolled back.
package meta
