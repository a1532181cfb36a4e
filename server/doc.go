// Package server serves a data directory to Kafka, gRPC and HTTP clients, alone or as
// a member of a cluster. The oncelog command is this package behind flags.
//
// [Server.Store] is the same data in process, so a program can append through the
// library while Kafka consumers read.
package server
