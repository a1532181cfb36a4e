// Package throttle holds HTTP and gRPC clients to their quotas.
//
// These clients know no throttle time, so a request waits before it is handled, until what its
// client has used is within the quota.
// A reply with records is written at the quota's rate, however long it streams.
package throttle
