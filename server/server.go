package server

import (
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/oncelog/oncelog"
	"github.com/oncelog/oncelog/internal/backend/embedded"
	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/broker"
	"github.com/oncelog/oncelog/internal/mirror"
	"github.com/oncelog/oncelog/internal/node"
	"github.com/oncelog/oncelog/internal/node/membership"
	"github.com/oncelog/oncelog/internal/security/certs"
	"github.com/oncelog/oncelog/internal/security/external"
	"github.com/oncelog/oncelog/internal/serve/kafka"
)

// drainTime is how long Close waits for requests under way.
const drainTime = 10 * time.Second

// Server is a running node.
type Server struct {
	cfg     Config
	log     *slog.Logger
	node    *node.Node
	broker  *broker.Broker     // the operations on node
	member  *membership.Member // nil on a single node
	metrics *metrics
	certs   *certs.Source // nil without TLS

	external   external.Logins
	clientAuth tls.ClientAuthType

	kafka          *kafka.Server
	kafkaListeners []*kafkaListener
	http           *http.Server
	httpSocket     net.Listener
	httpLimits     *httpLimits
	hosts          map[string]bool // what HTTP answers to without a login
	// endRequests cancels the HTTP requests that would otherwise wait for ever.
	endRequests context.CancelCauseFunc

	draining  atomic.Bool
	serving   sync.WaitGroup
	importing sync.WaitGroup
	failed    chan error
	closing   sync.Once
	closed    error
}

// Open opens a data directory, creating it if need be, and starts listening. A single
// node is ready on return. A cluster's member is once a majority has gathered: see [Server.WaitReady].
func Open(dir string, cfg Config) (*Server, error) {
	return OpenContext(context.Background(), dir, cfg)
}

// OpenContext is Open, except that a new member stops waiting to join once ctx ends, with an
// error that wraps [context.Canceled]. ctx has no effect on a server that has opened.
func OpenContext(ctx context.Context, dir string, cfg Config) (*Server, error) {
	parsed, err := cfg.parseSettings()
	if err != nil {
		return nil, err
	}
	s := &Server{cfg: cfg, log: cfg.Logger, failed: make(chan error, 1)}
	if s.log == nil {
		s.log = slog.New(slog.DiscardHandler)
	}
	if s.kafkaListeners, err = planListeners(cfg, &parsed); err != nil {
		return nil, err
	}
	if s.hosts, err = knownHosts(cfg, s.kafkaListeners); err != nil {
		return nil, err
	}
	if err := s.secure(parsed.Logins.ClientCAFile); err != nil {
		return nil, err
	}
	if err := s.openExternal(&parsed.Logins); err != nil {
		return nil, err
	}
	// The directory is locked before the ports, so that a second server hears of that first.
	if err := s.openNode(ctx, dir, &parsed); err != nil {
		s.closeExternal()
		return nil, err
	}
	s.metrics, s.httpLimits = newMetrics(s), newHTTPLimits(s.node.Settings(), s.connectionLimits())
	if err := s.importUsers(); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	if err := s.keepLogins(); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	if err := s.listen(); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	if s.member != nil {
		s.startMember()
	}
	s.serveKafka()
	s.serveHTTP()
	return s, nil
}

func (s *Server) openNode(ctx context.Context, dir string, parsed *settings.Broker) (err error) {
	cfg := node.Config{
		Dir: dir, Settings: parsed, Log: s.log, SyncNever: s.cfg.SyncNever, MaxDiskBytes: s.cfg.MaxDiskBytes, Auth: s.cfg.Auth,
		AuthOff: s.cfg.AuthOff, Joining: s.cfg.Join != "" || len(s.cfg.Cluster) > 0 && s.cfg.NodeID != 0 && s.cfg.Cluster[s.cfg.NodeID] == "",
	}
	if s.member, err = s.newMember(ctx, dir); err != nil {
		return err
	}
	if s.member != nil {
		cfg.Cluster = s.member
	}
	if s.node, err = node.Open(cfg); err != nil {
		if s.member != nil {
			s.member.Stop()
		}
		return err
	}
	s.broker = broker.New(s.node)
	mirror.Start(s.node, s.broker)
	return nil
}

func (s *Server) listen() (err error) {
	advertised := map[string]string{}
	for _, l := range s.kafkaListeners {
		if l.socket, err = listen("Kafka", l.address); err != nil {
			return err
		}
		advertised[l.name] = l.advertisedAddress()
	}
	s.node.Advertise(advertised)
	if s.cfg.HTTP != "" {
		s.httpSocket, err = listen("HTTP", s.cfg.HTTP)
	}
	return err
}

func (s *Server) serveKafka() {
	limits := s.node.Settings()
	if shares := s.node.Descriptors(); shares.Port < limits.MaxConnections {
		s.log.Info("the limit on open files (ulimit -n) allows fewer connections than max.connections", "on_one_port", shares.Port, "in_all", shares.Clients)
	}
	connections := s.connectionLimits()
	s.kafka = kafka.NewServer(s.broker, kafka.Config{
		ConnectionsMax:           connections.port,
		ConnectionsPerAddressMax: connections.address,
		IdleTimeout:              settings.Millis(limits.ConnectionsMaxIdleMs),
		RequestBytesMax:          limits.RequestBytesMax,
		InFlightBytesMax:         limits.QueuedRequestBytes,
		FetchBytesMax:            limits.FetchMaxBytes,
		RequireLogin:             s.cfg.Auth,
		External:                 s.external,
		LoginLife:                settings.Millis(limits.Logins.ReauthMs),
		Observe:                  s.metrics.observeKafka,
		Log:                      s.log,
	})
	for _, l := range s.kafkaListeners {
		s.serve(func() error { return s.kafka.Serve(s.kafkaTLS(l), l.name) })
	}
}

// serve runs a listener's loop, and reports its end unless the server is closing.
func (s *Server) serve(loop func() error) {
	s.serving.Go(func() {
		if err := loop(); err != nil && !s.draining.Load() {
			s.log.Error("a listener stopped", "error", err)
			s.fail(err)
		}
	})
}

func (s *Server) fail(err error) {
	select {
	case s.failed <- err:
	default:
	}
}

// Store returns the server's data as the library gives it. It is valid until the server closes.
func (s *Server) Store() *oncelog.Store { return oncelog.NewStore(embedded.Borrow(s.broker)) }

// KafkaAddr returns the HOST:PORT of the first Kafka listener, or "" if there is none.
func (s *Server) KafkaAddr() string {
	if len(s.kafkaListeners) == 0 {
		return ""
	}
	return s.kafkaListeners[0].socket.Addr().String()
}

// HTTPAddr returns the HOST:PORT of the HTTP listener, or "" if there is none.
func (s *Server) HTTPAddr() string {
	if s.httpSocket == nil {
		return ""
	}
	return s.httpSocket.Addr().String()
}

// URL returns the base URL of the routes and the console, or "" if there is no HTTP listener.
func (s *Server) URL() string {
	switch {
	case s.httpSocket == nil:
		return ""
	case s.cfg.TLSCertFile != "":
		return "https://" + s.HTTPAddr()
	}
	return "http://" + s.HTTPAddr()
}

// Failed delivers the error if the server can no longer serve. It should then be closed.
func (s *Server) Failed() <-chan error { return s.failed }

// WaitReady returns once the node can serve requests. If ctx ends first, it says why the node cannot.
func (s *Server) WaitReady(ctx context.Context) error {
	ticker := time.NewTicker(10 * time.Millisecond)
	defer ticker.Stop()
	for {
		err := s.ready()
		if err == nil {
			return nil
		}
		select {
		case <-ticker.C:
		case <-s.node.Done():
			return err
		case <-ctx.Done():
			return errors.Join(err, context.Cause(ctx))
		}
	}
}

// Close hands over what a member leads, stops listening, gives requests under way ten seconds to finish, and closes the store.
func (s *Server) Close() error {
	ctx, cancel := context.WithTimeout(context.Background(), drainTime)
	defer cancel()
	return s.Shutdown(ctx)
}

// Shutdown is Close, with ctx in place of the ten seconds. Cutting a request short loses
// nothing that was acknowledged, so it is not an error.
func (s *Server) Shutdown(ctx context.Context) error {
	s.closing.Do(func() {
		s.draining.Store(true)
		if s.member != nil {
			s.leave(ctx)
		}
		var drains sync.WaitGroup
		if s.kafka != nil {
			drains.Go(func() { _ = s.kafka.Shutdown(ctx) })
		}
		if s.http != nil {
			drains.Go(func() { s.drainHTTP(ctx) })
		}
		drains.Wait()
		s.closeSockets()
		s.closeExternal()
		s.serving.Wait()
		if s.member != nil {
			s.member.Stop()
		}
		s.closed = s.node.Close()
		s.importing.Wait()
	})
	return s.closed
}

// closeSockets closes the listeners that were opened but never served.
func (s *Server) closeSockets() {
	for _, l := range s.kafkaListeners {
		if l.socket != nil {
			_ = l.socket.Close()
		}
	}
	if s.httpSocket != nil {
		_ = s.httpSocket.Close()
	}
}
