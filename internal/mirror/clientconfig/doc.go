// Package clientconfig reads a Kafka client's properties, in Java's names or librdkafka's, for TLS and SASL.
//
// Load runs where the user is. It replaces each file that the properties name with its content.
// New runs in the server, and opens no file. No error of either quotes a value, since any value may be a secret.
package clientconfig
