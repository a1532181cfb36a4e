package server

import (
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/oncelog/oncelog/internal/base/budget"
	"github.com/oncelog/oncelog/internal/base/settings"
)

const (
	// writeStepBytes is how much of a reply a client must read within the idle time.
	writeStepBytes = 256 << 10
	streamsMax     = 128 // on one HTTP/2 connection
	// frameBytesMax bounds the buffer that an HTTP/2 connection makes on the word of a frame's header, and keeps.
	frameBytesMax = 64 << 10
)

// httpLimits keeps one slow or greedy client of the HTTP port from stalling the rest.
type httpLimits struct {
	connectionLimits
	idle   time.Duration
	grace  time.Duration
	bodies *budget.Budget
	reads  *budget.Budget // for records on their way to readers

	connections, refused atomic.Int64

	mu        sync.Mutex
	byAddress map[netip.Addr]int
}

func newHTTPLimits(s *settings.Broker, connections connectionLimits) *httpLimits {
	idle := settings.Millis(s.ConnectionsMaxIdleMs)
	return &httpLimits{
		connectionLimits: connections, idle: idle, grace: min(bodyGrace, idle),
		bodies: budget.New(s.QueuedRequestBytes), reads: budget.New(s.QueuedRequestBytes), byAddress: map[netip.Addr]int{},
	}
}

// admit counts a connection from an address, if there is room for it.
func (l *httpLimits) admit(from netip.Addr) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.connections.Load() >= int64(l.port) || l.byAddress[from] >= l.address {
		l.refused.Add(1)
		return false
	}
	l.connections.Add(1)
	l.byAddress[from]++
	return true
}

func (l *httpLimits) forget(from netip.Addr) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.connections.Add(-1)
	if l.byAddress[from]--; l.byAddress[from] == 0 {
		delete(l.byAddress, from)
	}
}

// limitedListener closes connections past the limit at once.
type limitedListener struct {
	net.Listener
	limits *httpLimits
}

func (l limitedListener) Accept() (net.Conn, error) {
	for {
		conn, err := l.Listener.Accept()
		if err != nil {
			return nil, err
		}
		if from := conn.RemoteAddr().(*net.TCPAddr).AddrPort().Addr().Unmap(); l.limits.admit(from) {
			return &limitedConn{Conn: conn, limits: l.limits, from: from}, nil
		}
		conn.Close()
	}
}

type limitedConn struct {
	net.Conn
	limits *httpLimits
	from   netip.Addr
	closed sync.Once
	// bounded is set while someone else has given writes a deadline.
	bounded atomic.Bool
}

func (c *limitedConn) Close() error {
	c.closed.Do(func() { c.limits.forget(c.from) })
	return c.Conn.Close()
}

// CloseWrite lets net/http deliver a refusal to a client that is still sending.
func (c *limitedConn) CloseWrite() error { return c.Conn.(*net.TCPConn).CloseWrite() }

func (c *limitedConn) SetWriteDeadline(t time.Time) error {
	c.bounded.Store(!t.IsZero())
	return c.Conn.SetWriteDeadline(t)
}

// Write gives up on a client that has stopped reading, however long a stream it asked for.
func (c *limitedConn) Write(p []byte) (written int, err error) {
	for step := range slices.Chunk(p, writeStepBytes) {
		if !c.bounded.Load() {
			_ = c.Conn.SetWriteDeadline(time.Now().Add(c.limits.idle)) // If this fails, so does the write.
		}
		n, err := c.Conn.Write(step)
		if written += n; err != nil {
			return written, err
		}
	}
	return written, nil
}
