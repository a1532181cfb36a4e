// Package quota holds clients to a rate of produced bytes, fetched bytes and request time.
//
// A Table is the quotas that are set. It is part of the metadata, and is never changed in place.
// A Limiter is one node's memory of what clients have used. Use is charged after the fact, and
// a client in debt waits before its next request, so no request is refused for a quota.
//
// The mutexes are leaves, except that a Stopwatch charges its client with its own held.
package quota
