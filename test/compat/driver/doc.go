// Package driver defines how the suite talks to a Kafka client, and does so for
// the three Go clients. The python, node and java directories do the same for theirs.
//
// A driver is a process that is given one [Job], as JSON in its last argument.
//
// A producer reads lines of KEY, VALUE and an optional ID, separated by tabs. An
// empty key is no key, and the ID travels in the header "id". A transactional
// producer also takes the lines "flush", "commit" and "abort", and answers each
// with "ok". At the end of its input it waits for every acknowledgement and exits 0.
//
// A consumer reads committed records and prints each as PARTITION, OFFSET,
// MILLISECONDS, KEY, HEADERS (as NAME=VALUE) and VALUE, separated by tabs. In a
// group it commits only what it has printed. On SIGTERM it leaves and exits 0.
//
// A driver that fails says why on standard error and exits 1.
package driver
