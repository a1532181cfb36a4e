package kafka

import (
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// Stats is a server's counts since it was made, and what it holds now.
type Stats struct {
	Connections int    // open now
	Accepted    uint64 // connections
	Refused     uint64 // connections closed at once, at a limit
	Dropped     uint64 // connections closed for a bad request or a stall
	BytesIn     uint64
	BytesOut    uint64
	// RequestBytes is the memory in shared read buffers, large frames and decoded requests.
	RequestBytes int64
	// ReplyBytes is the memory in large replies, other than Fetch's, that have yet to be read.
	ReplyBytes int64
	// SessionBytes is the memory in fetch sessions.
	SessionBytes int64
	// Requests counts by Kafka's name for the request, such as "Produce".
	Requests map[string]uint64
}

type counters struct {
	accepted, refused, dropped atomic.Uint64
	bytesIn, bytesOut          atomic.Uint64
	partitionsRead             atomic.Uint64 // by Fetch
	requests                   [apiKeysMax]atomic.Uint64
}

// Stats may be called at any time.
func (s *Server) Stats() Stats {
	s.mu.Lock()
	open := len(s.conns)
	s.mu.Unlock()
	stats := Stats{
		Connections:  open,
		Accepted:     s.counters.accepted.Load(),
		Refused:      s.counters.refused.Load(),
		Dropped:      s.counters.dropped.Load(),
		BytesIn:      s.counters.bytesIn.Load(),
		BytesOut:     s.counters.bytesOut.Load(),
		RequestBytes: s.budget.Used() + s.decoded.Used() + int64(s.sharedBuffers.Load())*sharedBufferBytes,
		ReplyBytes:   s.unread.Used(),
		SessionBytes: s.sessionBytes.Load(),
		Requests:     map[string]uint64{},
	}
	for key, a := range apis {
		if a != nil {
			stats.Requests[kmsg.NameForKey(a.key)] = s.counters.requests[key].Load()
		}
	}
	return stats
}

// observe reports a request that began at the given uptime.
func (s *Server) observe(a *api, began time.Duration) {
	if s.cfg.Observe != nil {
		s.cfg.Observe(kmsg.NameForKey(a.key), uptime()-began)
	}
}

var processStart = time.Now()

// uptime reads only the monotonic clock, at half the cost of time.Now.
func uptime() time.Duration { return time.Since(processStart) }
