package server

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/security/acl"
	"github.com/oncelog/oncelog/internal/serve/console"
	"github.com/oncelog/oncelog/internal/serve/rest"
	"github.com/oncelog/oncelog/internal/serve/rpc"
	"github.com/oncelog/oncelog/internal/serve/throttle"
)

const (
	headerBytesMax = 64 << 10
	headerTimeout  = 30 * time.Second
	// httpGrace is how long requests may go on at shutdown before their contexts end. An
	// append finishes well within it, and a tailing read would never finish.
	httpGrace = time.Second
)

var errDraining = fault.New(fault.Closed, "the server is shutting down")

func (s *Server) serveHTTP() {
	if s.httpSocket == nil {
		return
	}
	var base context.Context
	base, s.endRequests = context.WithCancelCause(context.Background())
	mux := s.routes()
	s.http = &http.Server{
		Handler:           s.httpLimits.meter(s.guard(mux, throttle.Handler(s.broker, s.metrics.observeHTTP(mux), refuse))),
		HTTP2:             &http.HTTP2Config{MaxConcurrentStreams: streamsMax, MaxReadFrameSize: frameBytesMax},
		BaseContext:       func(net.Listener) context.Context { return base },
		Protocols:         new(http.Protocols),
		MaxHeaderBytes:    headerBytesMax,
		ReadHeaderTimeout: headerTimeout,
		IdleTimeout:       settings.Millis(s.node.Settings().ConnectionsMaxIdleMs),
		ErrorLog:          slog.NewLogLogger(s.log.Handler(), slog.LevelDebug),
	}
	s.http.Protocols.SetHTTP1(true)
	s.http.Protocols.SetHTTP2(true)
	s.http.Protocols.SetUnencryptedHTTP2(true) // gRPC without TLS
	socket := s.withTLS(limitedListener{s.withinFiles(s.httpSocket), s.httpLimits}, s.httpClientAuth(), "h2", "http/1.1")
	s.serve(func() error { return s.http.Serve(socket) })
}

func (s *Server) routes() *http.ServeMux {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { answerProbe(w, s.node.Healthy()) })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) { answerProbe(w, s.ready()) })
	mux.Handle("GET /metrics", s.needs(acl.Describe, s.metrics.handler()))
	s.mountProfiles(mux)
	console.Register(mux)
	rpc.Register(mux, s.broker)
	rest.Register(mux, s.broker)
	return mux
}

func answerProbe(w http.ResponseWriter, err error) {
	if err != nil {
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
		return
	}
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	_, _ = fmt.Fprintln(w, "ok")
}

func (s *Server) drainHTTP(ctx context.Context) {
	defer s.endRequests(errDraining)
	grace := time.AfterFunc(httpGrace, func() { s.endRequests(errDraining) })
	defer grace.Stop()
	// Shutdown waits long for a connection that has yet to send a request, so bound that too.
	ctx, cancel := context.WithTimeout(ctx, 2*httpGrace)
	defer cancel()
	if s.http.Shutdown(ctx) != nil {
		_ = s.http.Close()
	}
}
