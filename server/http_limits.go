package server

import (
	"context"
	"io"
	"net"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/oncelog/oncelog/internal/settings"
)

const (
	// A body has bodyGrace to arrive, and a second more for each bodyBytesPerSecondMin of it.
	bodyGrace             = 30 * time.Second
	bodyBytesPerSecondMin = 32 << 10
	// A compressed body is counted as what it could grow to: gzip's greatest
	// ratio, up to the most that any route takes.
	compressedRatioMax = 1032
	bodyBytesMax       = 160 << 20
	// writeStepBytes is how much of a reply a client must read within the idle time.
	writeStepBytes = 256 << 10
	streamsMax     = 128 // on one HTTP/2 connection
)

// httpLimits keeps one slow or greedy client of the HTTP port from stalling the rest.
type httpLimits struct {
	connectionsMax int64
	idle           time.Duration
	grace          time.Duration

	connections, refused atomic.Int64
	bodies               *bodyBudget
}

func newHTTPLimits(s *settings.Broker, connectionsMax int) *httpLimits {
	idle := settings.Millis(s.ConnectionsMaxIdleMs)
	return &httpLimits{connectionsMax: int64(connectionsMax), idle: idle, grace: min(bodyGrace, idle), bodies: newBodyBudget(s.QueuedRequestBytes)}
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
		if l.limits.connections.Load() < l.limits.connectionsMax {
			l.limits.connections.Add(1)
			return &limitedConn{Conn: conn, limits: l.limits}, nil
		}
		l.limits.refused.Add(1)
		conn.Close()
	}
}

type limitedConn struct {
	net.Conn
	limits *httpLimits
	closed sync.Once
	// bounded is set while someone else has given writes a deadline.
	bounded atomic.Bool
}

func (c *limitedConn) Close() error {
	c.closed.Do(func() { c.limits.connections.Add(-1) })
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

// meter makes a request's body arrive in time, and counts it against the budget until it has been answered.
func (l *httpLimits) meter(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.ContentLength == 0 {
			next.ServeHTTP(w, r)
			return
		}
		body := &meteredBody{ReadCloser: r.Body, control: http.NewResponseController(w), weight: 1, deadline: time.Now().Add(l.grace)}
		body.budget, body.request = l.bodies, r
		for _, header := range []string{"Content-Encoding", "Grpc-Encoding", "Connect-Content-Encoding"} {
			if encoding := r.Header.Get(header); encoding != "" && encoding != "identity" {
				body.weight = compressedRatioMax
			}
		}
		// This also bounds the time that net/http spends on a body that is refused unread.
		_ = body.control.SetReadDeadline(body.deadline)
		defer body.release()
		metered := *r
		metered.Body = body
		next.ServeHTTP(w, &metered)
	})
}

// meteredBody counts bytes as they arrive, so a client cannot hold memory by only announcing them.
type meteredBody struct {
	io.ReadCloser
	share
	request  *http.Request
	control  *http.ResponseController
	weight   int64
	deadline time.Time // zero once the body has ended
}

func (b *meteredBody) Read(p []byte) (int, error) {
	if b.deadline.IsZero() {
		return 0, io.EOF
	}
	n, err := b.ReadCloser.Read(p)
	counted := min(int64(n)*b.weight, bodyBytesMax-b.bytes)
	for freed := b.grow(counted); freed != nil; freed = b.grow(counted) {
		// Waiting for its turn is not the client's fault.
		left := time.Until(b.deadline)
		_ = b.control.SetReadDeadline(time.Time{})
		select {
		case <-freed:
			b.deadline = time.Now().Add(left)
		case <-b.request.Context().Done():
			return 0, context.Cause(b.request.Context())
		}
	}
	if b.deadline = b.deadline.Add(time.Duration(n) * time.Second / bodyBytesPerSecondMin); err == io.EOF {
		b.deadline = time.Time{}
	}
	_ = b.control.SetReadDeadline(b.deadline)
	return n, err
}
