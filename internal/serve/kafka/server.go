package kafka

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/oncelog/oncelog/internal/base/budget"
	"github.com/oncelog/oncelog/internal/broker"
	"github.com/oncelog/oncelog/internal/security/external"
)

// Config sets a Server's limits. A zero field takes its default.
type Config struct {
	// ConnectionsMax is max.connections. One more is closed at once. Default 20,000.
	ConnectionsMax int
	// ConnectionsPerAddressMax is max.connections.per.ip. Default: ConnectionsMax.
	// A request may replace both.
	ConnectionsPerAddressMax int
	// IdleTimeout is connections.max.idle.ms. Default 10 minutes.
	IdleTimeout time.Duration
	// StallTimeout closes a connection that stops in the middle of sending a request or
	// of reading a reply, or that takes this long to log in. Default 30 seconds.
	StallTimeout time.Duration
	// RequestBytesMax is socket.request.max.bytes. Default 100 MiB. Every request but
	// Produce has a lower cap of its own.
	RequestBytesMax int
	// InFlightBytesMax is queued.max.request.bytes: the memory shared by requests that
	// outgrow a read buffer. At the limit they wait their turn. Default 256 MiB.
	// Replies that have yet to be read get a quarter as much again.
	InFlightBytesMax int64
	// FetchBytesMax is fetch.max.bytes, the most that one Fetch returns. Default 55 MiB.
	FetchBytesMax int
	// SessionBytesMax is the memory for all fetch and share sessions, of which one connection may have
	// a quarter. At the limit a Fetch is answered without a session, and a ShareFetch is refused. Default 256 MiB.
	SessionBytesMax int64
	// RequireLogin refuses a connection everything but ApiVersions and SASL until it logs in.
	RequireLogin bool
	// External checks tokens and client certificates. By default neither logs in.
	External external.Logins
	// LoginLife is connections.max.reauth.ms, the longest that a SASL login lasts. Default: no limit.
	LoginLife time.Duration
	// Observe, if set, is told how long each request took. It must not block.
	Observe func(request string, took time.Duration)
	// Log defaults to discarding.
	Log *slog.Logger
}

func (cfg Config) withDefaults() Config {
	cfg.ConnectionsMax = positiveOr(cfg.ConnectionsMax, 20_000)
	cfg.ConnectionsPerAddressMax = positiveOr(cfg.ConnectionsPerAddressMax, cfg.ConnectionsMax)
	cfg.IdleTimeout = positiveOr(cfg.IdleTimeout, 10*time.Minute)
	cfg.StallTimeout = positiveOr(cfg.StallTimeout, 30*time.Second)
	cfg.RequestBytesMax = positiveOr(cfg.RequestBytesMax, 100<<20)
	cfg.InFlightBytesMax = positiveOr(cfg.InFlightBytesMax, 256<<20)
	cfg.FetchBytesMax = positiveOr(cfg.FetchBytesMax, 55<<20)
	cfg.SessionBytesMax = positiveOr(cfg.SessionBytesMax, 256<<20)
	cfg.Log = cmp.Or(cfg.Log, slog.New(slog.DiscardHandler))
	return cfg
}

func positiveOr[T ~int | ~int64](v, fallback T) T {
	if v > 0 {
		return v
	}
	return fallback
}

// Server speaks Kafka on any number of listeners.
type Server struct {
	apis *apiTable // for ApiVersions, which as an entry of that table cannot name it

	broker *broker.Broker
	cfg    Config

	budget        *budget.Budget // for frames that outgrow a read buffer
	decoded       *budget.Budget // for what kmsg makes of them; taken after budget, never before
	unread        *budget.Budget // for replies other than Fetch's and Produce's; taken last
	sharedBuffers atomic.Int32   // how many are in use
	fetchCopies   atomic.Int64   // bytes of records that Fetch replies hold in memory
	sessionBytes  atomic.Int64   // the memory of all fetch and share sessions
	shares        shareSessions
	decoding      chan struct{} // held while kmsg decodes a large request
	counters      counters
	warnings      *rate.Limiter // clients must not be able to flood the log

	draining  atomic.Bool
	graceOver atomic.Bool    // firstAnswerGrace has passed since draining began
	running   sync.WaitGroup // Serve calls and connections
	mu        sync.Mutex
	listeners map[net.Listener]string // with their names
	conns     map[*conn]struct{}
	byAddress map[netip.Addr]int
}

// NewServer returns a server that is not yet listening. Shut it down before closing b.
func NewServer(b *broker.Broker, cfg Config) *Server {
	cfg = cfg.withDefaults()
	return &Server{
		apis: apis, broker: b,
		cfg:       cfg,
		budget:    budget.New(cfg.InFlightBytesMax),
		decoded:   budget.New(decodedBytesMax),
		unread:    budget.New(max(cfg.InFlightBytesMax/4, 1)),
		shares:    shareSessions{byKey: map[shareKey]*shareSession{}},
		decoding:  make(chan struct{}, 1),
		warnings:  rate.NewLimiter(1, 10),
		listeners: map[net.Listener]string{},
		conns:     map[*conn]struct{}{},
		byAddress: map[netip.Addr]int{},
	}
}

// Serve accepts connections until Shutdown, and then returns nil. It closes l, which may
// be a TLS listener. Its clients are told the addresses advertised for listenerName.
func (s *Server) Serve(l net.Listener, listenerName string) error {
	defer l.Close()
	s.mu.Lock()
	if s.draining.Load() {
		s.mu.Unlock()
		return nil
	}
	s.listeners[l] = listenerName
	s.running.Add(1)
	s.mu.Unlock()
	defer s.running.Done()

	for {
		nc, err := l.Accept()
		switch {
		case err == nil:
			s.admit(nc, listenerName)
		case s.draining.Load():
			return nil
		case errors.Is(err, net.ErrClosed):
			return err
		default:
			// Most likely the process is out of files, which closing connections cures.
			s.warn("cannot accept a Kafka connection", "error", err)
			time.Sleep(50 * time.Millisecond)
		}
	}
}

// admit starts serving nc, or closes it if there is no room.
func (s *Server) admit(nc net.Conn, listenerName string) {
	address := addressOf(nc.RemoteAddr()).Addr()
	limits, changed := s.broker.PortLimits()
	if !changed {
		limits.Port, limits.Address = s.cfg.ConnectionsMax, s.cfg.ConnectionsPerAddressMax
	}
	var limit string
	s.mu.Lock()
	switch {
	case len(s.conns) >= limits.Port:
		limit = "max.connections"
	case s.byAddress[address] >= limits.Address:
		limit = "max.connections.per.ip"
	default:
		c := newConn(s, nc, listenerName)
		s.conns[c] = struct{}{}
		s.byAddress[address]++
		s.counters.accepted.Add(1)
		s.running.Go(func() {
			defer s.forget(c, address)
			c.run()
		})
		s.mu.Unlock()
		return
	}
	s.mu.Unlock()
	if limit != "" {
		s.counters.refused.Add(1)
		s.warn("refused a Kafka connection at the limit", "setting", limit, "client", address)
	}
	nc.Close()
}

func (s *Server) forget(c *conn, address netip.Addr) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.conns, c)
	if s.byAddress[address]--; s.byAddress[address] == 0 {
		delete(s.byAddress, address)
	}
}

// Shutdown stops accepting, answers the requests under way and a new connection's first, and closes
// every connection. Long polls answer at once. If ctx ends first, it cuts the connections that
// are left and returns ctx's error. A goroutine outlives it only while its write waits for
// a stuck disk or a lost majority, which closing the broker ends.
func (s *Server) Shutdown(ctx context.Context) error {
	s.mu.Lock()
	s.draining.Store(true)
	for l := range s.listeners {
		l.Close()
	}
	s.mu.Unlock()
	s.drainAll()
	grace := time.AfterFunc(firstAnswerGrace, func() {
		s.graceOver.Store(true)
		s.drainAll()
	})
	defer grace.Stop()

	ended := make(chan struct{})
	go func() {
		s.running.Wait()
		close(ended)
	}()
	select {
	case <-ended:
		return nil
	case <-ctx.Done():
	}
	s.graceOver.Store(true)
	s.mu.Lock()
	for c := range s.conns {
		c.abort()
	}
	s.mu.Unlock()
	select {
	case <-ended:
	case <-time.After(abortPatience):
	}
	return ctx.Err()
}

// abortPatience is how long Shutdown waits for connections that it has cut.
const abortPatience = time.Second

func (s *Server) warn(message string, args ...any) {
	if s.warnings.Allow() {
		s.cfg.Log.Warn(message, args...)
	}
}

// addressOf returns a TCP address, or the zero address for any other kind.
func addressOf(a net.Addr) netip.AddrPort {
	tcp, ok := a.(*net.TCPAddr)
	if !ok {
		return netip.AddrPort{}
	}
	return netip.AddrPortFrom(tcp.AddrPort().Addr().Unmap(), uint16(tcp.Port))
}
