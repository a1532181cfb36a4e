//go:build !serial

package engine

import "sync"

// NodeLock is a mutex that all of a node's shards share, so no more cores can speed up what is
// done under it. A build with the tag "serial" marks that work in CPU profiles.
type NodeLock struct{ sync.Mutex }
