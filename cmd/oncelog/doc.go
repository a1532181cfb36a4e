// Oncelog is a durable event log that speaks Kafka's protocol. This program is both
// the server and its command-line client.
//
// commands.go lists the commands, and each has a file. Results go to
// standard output; progress and summaries go to standard error.
package main
