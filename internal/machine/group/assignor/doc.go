// Package assignor divides partitions among the members of a group.
//
// Each assignor is a pure function. It gives every partition of a subscribed topic to exactly one of the topic's
// subscribers, or in a share group to at least one, in time that follows the partitions plus the subscriptions.
package assignor
