package kafka

import (
	"net"
	"time"
)

// Clients take a connection that is closed before its first answer for a mistake in their TLS
// or SASL settings, and franz-go then fails its records without a retry. ApiVersions and the
// login do not count as that answer. So a server that is stopping gives a new connection
// firstAnswerGrace to make a request, and then resets it, which every client retries.
const firstAnswerGrace = time.Second

// dismissed reports whether a stopping server reads no more from the connection.
func (c *conn) dismissed() bool {
	return c.server.draining.Load() && (c.served.Load() || c.server.graceOver.Load())
}

// drainAll wakes every connection to see that the server is shutting down.
func (s *Server) drainAll() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for c := range s.conns {
		c.drain()
	}
}

// close ends the connection once its replies have been sent.
func (c *conn) close() {
	if c.dismissed() && !c.served.Load() {
		c.abort()
	}
	c.nc.Close()
}

// park marks the start or end of a request that Shutdown interrupts.
func (c *conn) park(parked bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.parked = parked
	if parked && c.server.draining.Load() {
		c.cancel()
	}
}

// drain wakes the connection's goroutine to see that the server is shutting down.
func (c *conn) drain() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.parked {
		c.cancel()
	}
	if c.dismissed() {
		_ = c.nc.SetReadDeadline(time.Unix(1, 0)) // It fails only if the connection is closed.
	}
}

// abort ends the connection now. Any goroutine may call it, and it does not wait for the client.
func (c *conn) abort() {
	c.cancel()
	nc := c.nc
	if wrapped, ok := nc.(interface{ NetConn() net.Conn }); ok {
		nc = wrapped.NetConn() // Closing TLS would first try to write.
	}
	if tcp, ok := nc.(*net.TCPConn); ok && !c.served.Load() {
		_ = tcp.SetLinger(0) // It fails only if the connection is closed.
	}
	nc.Close()
}
