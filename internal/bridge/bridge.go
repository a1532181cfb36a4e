// Package bridge lets package server wrap its broker in the library's Store without
// the library exporting a way to.
package bridge

import "github.com/oncelog/oncelog/internal/broker"

// NewStore returns an *oncelog.Store over b, whose Close leaves b open. Importing the
// library sets it.
var NewStore func(b *broker.Broker) any
