// Package settings names, parses and checks the settings of topics and nodes.
//
// Settings travel as Values, a map from Kafka's names to canonical text, and are
// used as a Topic or a Broker, which are parsed and complete. A topic's effective
// settings are the built-in defaults, then the node's defaults, then the cluster's
// live defaults, then its own overrides. The package has no state.
package settings
