// Package membership makes a node a member of a cluster. It founds or joins the cluster,
// keeps this node's addresses in the metadata, and turns each View into the plans that
// the Raft driver works towards. On the node that leads the metadata it also starts the
// moves that repair and even out placement, and records those that have ended.
//
// It keeps no state of its own. Every step is worked out from the View and is safe to
// repeat, so leadership may change, or the process die, between any two.
package membership
