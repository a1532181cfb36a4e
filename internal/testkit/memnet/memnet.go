package memnet

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"sync"
	"time"
)

// bufferBytes is how much a connection holds before a write blocks.
const bufferBytes = 4 << 20

// packetBytes is how much arrives at a time on a throttled link.
const packetBytes = 4 << 10

// Network connects hosts, each of which has one address.
type Network struct {
	mu        sync.Mutex
	changed   chan struct{} // closed when a link is cut or healed
	listeners map[string]*listener
	conns     map[*conn]bool
	cut       map[link]bool
	rates     map[link]int // in bytes a second
	latency   time.Duration
	bytes     int64
}

type link struct{ from, to string }

// New returns a network on which every byte takes latency to arrive.
func New(latency time.Duration) *Network {
	return &Network{
		changed: make(chan struct{}), listeners: map[string]*listener{},
		conns: map[*conn]bool{}, cut: map[link]bool{}, rates: map[link]int{}, latency: latency,
	}
}

func (n *Network) change(do func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	do()
	close(n.changed)
	n.changed = make(chan struct{})
}

// Cut stops what one host sends to another, but not the reverse.
func (n *Network) Cut(from, to string) { n.change(func() { n.cut[link{from, to}] = true }) }

// Throttle limits how fast each connection carries what one host sends to another. Zero is no limit.
func (n *Network) Throttle(from, to string, bytesPerSecond int) {
	n.change(func() { n.rates[link{from, to}] = bytesPerSecond })
}

// Heal restores every link that is cut.
func (n *Network) Heal() { n.change(func() { clear(n.cut) }) }

// Reset closes a host's listener and connections, and loses what they had in flight.
func (n *Network) Reset(host string, listenerToo bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if l := n.listeners[host]; l != nil && listenerToo {
		l.close()
	}
	for c := range n.conns {
		if c.out.link.from == host {
			c.out.chunks = nil
			c.close()
		}
	}
}

// Bytes returns how many have been written to all connections.
func (n *Network) Bytes() int64 {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.bytes
}

// Listen returns a host's listener.
func (n *Network) Listen(host string) net.Listener {
	n.mu.Lock()
	defer n.mu.Unlock()
	l := &listener{network: n, host: host, backlog: make(chan *conn, 4096), closed: make(chan struct{})}
	n.listeners[host] = l
	return l
}

// Dialer returns the function with which a host connects to others. Once the listener that
// the host has now is closed, the function fails, as if its process had ended.
func (n *Network) Dialer(from string) func(ctx context.Context, to string) (net.Conn, error) {
	n.mu.Lock()
	own := n.listeners[from]
	n.mu.Unlock()
	return func(ctx context.Context, to string) (net.Conn, error) {
		n.mu.Lock()
		defer n.mu.Unlock()
		l := n.listeners[to]
		if l == nil || n.listeners[from] != own || ctx.Err() != nil || len(l.backlog) == cap(l.backlog) {
			return nil, fmt.Errorf("dial %s: connection refused", to)
		}
		there, back := newPipe(from, to), newPipe(to, from)
		client, server := &conn{n, back, there}, &conn{n, there, back}
		n.conns[client], n.conns[server] = true, true
		l.backlog <- server
		return client, nil
	}
}

type address string

func (a address) Network() string { return "memnet" }
func (a address) String() string  { return string(a) }

type listener struct {
	network *Network
	host    string
	backlog chan *conn
	closed  chan struct{}
}

func (l *listener) Addr() net.Addr { return address(l.host) }

func (l *listener) Accept() (net.Conn, error) {
	select {
	case c := <-l.backlog:
		return c, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *listener) Close() error {
	l.network.mu.Lock()
	defer l.network.mu.Unlock()
	l.close()
	return nil
}

func (l *listener) close() {
	if l.network.listeners[l.host] != l {
		return
	}
	delete(l.network.listeners, l.host)
	close(l.closed)
	for {
		select {
		case c := <-l.backlog:
			c.close()
		default:
			return
		}
	}
}

// pipe is one direction of a connection.
type pipe struct {
	link               link
	chunks             []chunk
	held               int
	ended, abandoned   bool // by the writer; by the reader
	readable, writable chan struct{}
}

type chunk struct {
	data []byte
	due  time.Time
}

func newPipe(from, to string) *pipe {
	return &pipe{link: link{from, to}, readable: make(chan struct{}, 1), writable: make(chan struct{}, 1)}
}

// add queues a copy of data, which leaves after what is queued and at a rate, unless that is zero.
func (p *pipe) add(data []byte, latency time.Duration, bytesPerSecond int) {
	due := time.Now().Add(latency)
	if bytesPerSecond == 0 {
		p.chunks = append(p.chunks, chunk{bytes.Clone(data), due})
		return
	}
	if n := len(p.chunks); n > 0 && p.chunks[n-1].due.After(due) {
		due = p.chunks[n-1].due
	}
	for packet := range slices.Chunk(bytes.Clone(data), packetBytes) {
		due = due.Add(time.Duration(len(packet)) * time.Second / time.Duration(bytesPerSecond))
		p.chunks = append(p.chunks, chunk{packet, due})
	}
}

func nudge(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

type conn struct {
	network *Network
	in, out *pipe
}

// wait releases the network's lock until ready fires, a link changes, or after passes.
func (c *conn) wait(ready chan struct{}, after time.Duration) {
	var due <-chan time.Time
	if after > 0 {
		due = time.After(after)
	}
	changed := c.network.changed
	c.network.mu.Unlock()
	defer c.network.mu.Lock()
	select {
	case <-ready:
	case <-changed:
	case <-due:
	}
}

func (c *conn) Read(b []byte) (int, error) {
	c.network.mu.Lock()
	defer c.network.mu.Unlock()
	for p := c.in; !p.abandoned; {
		switch {
		case c.network.cut[p.link] || len(p.chunks) == 0 && !p.ended:
			c.wait(p.readable, 0)
		case len(p.chunks) == 0:
			return 0, io.EOF
		case time.Until(p.chunks[0].due) > 0:
			c.wait(p.readable, max(time.Until(p.chunks[0].due), 1))
		default:
			n := copy(b, p.chunks[0].data)
			if p.chunks[0].data = p.chunks[0].data[n:]; len(p.chunks[0].data) == 0 {
				p.chunks = p.chunks[1:]
			}
			p.held -= n
			nudge(p.writable)
			return n, nil
		}
	}
	return 0, net.ErrClosed
}

func (c *conn) Write(b []byte) (int, error) {
	n := c.network
	n.mu.Lock()
	defer n.mu.Unlock()
	for p := c.out; !p.ended; c.wait(p.writable, 0) {
		if p.abandoned && !n.cut[c.in.link] {
			return 0, errors.New("connection reset by peer")
		}
		if p.held < bufferBytes {
			p.add(b, n.latency, n.rates[p.link])
			p.held, n.bytes = p.held+len(b), n.bytes+int64(len(b))
			nudge(p.readable)
			return len(b), nil
		}
	}
	return 0, net.ErrClosed
}

func (c *conn) Close() error {
	c.network.mu.Lock()
	defer c.network.mu.Unlock()
	c.close()
	return nil
}

func (c *conn) close() {
	delete(c.network.conns, c)
	c.in.abandoned, c.out.ended = true, true
	for _, p := range []*pipe{c.in, c.out} {
		nudge(p.readable)
		nudge(p.writable)
	}
}

func (c *conn) LocalAddr() net.Addr              { return address(c.out.link.from) }
func (c *conn) RemoteAddr() net.Addr             { return address(c.out.link.to) }
func (c *conn) SetDeadline(time.Time) error      { return errors.ErrUnsupported }
func (c *conn) SetReadDeadline(time.Time) error  { return errors.ErrUnsupported }
func (c *conn) SetWriteDeadline(time.Time) error { return errors.ErrUnsupported }
