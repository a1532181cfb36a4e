package server

import "log/slog"

// Config says what a Server listens on and how it behaves. An address is HOST:PORT, and
// port 0 picks a free one.
type Config struct {
	// Kafka is the address for Kafka clients. Empty is none, unless Settings has "listeners".
	Kafka string
	// HTTP is the address for the routes, gRPC, metrics and the console. Empty is none.
	HTTP string
	// Advertise is the HOST or HOST:PORT that Kafka clients are told to use. By default a
	// single node tells each client the address that it connected to.
	Advertise string

	// SyncNever acknowledges a write before it is synced. A cluster refuses it.
	SyncNever bool
	// MaxDiskBytes refuses appends once the data directory holds this much. Zero is no limit.
	MaxDiskBytes int64
	// Settings are node settings and topic defaults by Kafka's names. See docs/settings.md.
	Settings map[string]string
	// Logger gets warnings and errors. The default discards them.
	Logger *slog.Logger

	// TLSCertFile and TLSKeyFile turn on TLS for every port. They are read again when they change.
	TLSCertFile, TLSKeyFile string
	// TLSPeerCAFile holds the authority that signs the certificates of the cluster's nodes, and nothing
	// else. Without it every node must have the same certificate.
	TLSPeerCAFile string
	// Auth makes every client log in, and denies what no ACL allows.
	Auth bool
	// AuthOff turns logins off. Data that has been served with Auth is served to no client without one of the two.
	AuthOff bool
	// Insecure allows listening beyond loopback without Auth, and any peer port without TLS.
	Insecure bool
	// AllowedHosts are more names that HTTP answers to without Auth. It always answers
	// to localhost, IP addresses, and the names in this node's own addresses.
	AllowedHosts []string

	// Peer is the address for other nodes. Setting it makes this node a member of a cluster.
	Peer string
	// NodeID is this node's number, from 1. The default is the directory's, or 1.
	NodeID int32
	// Cluster lists the peer address of each first member of a new cluster, this one included.
	Cluster map[int32]string
	// Join is the peer address of any member of the cluster to join, or a name for several.
	Join string
	// ReadOnly joins as a node that copies every partition, serves reads and never votes.
	ReadOnly bool
	// Rack names this node's failure domain. Replicas are spread across racks.
	Rack string
}
