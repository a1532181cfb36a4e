package server

import (
	"cmp"
	"net/http"
	"slices"
	"strings"

	"connectrpc.com/connect"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/protoconv"
	"github.com/oncelog/oncelog/internal/security/acl"
	"github.com/oncelog/oncelog/internal/security/oauth"
	"github.com/oncelog/oncelog/internal/serve/rest"
)

// openPatterns need no login, and may be linked to from anywhere. None shows or changes data.
var openPatterns = []string{
	"GET /healthz", "GET /readyz", "GET /openapi.json", "GET /{$}", "GET /console/{file...}",
	"GET /v1/login", "POST /v1/login", "POST /v1/logout",
}

// guard stands before every route and RPC. It turns away other sites' pages and, under
// --auth, callers without a login, before a byte of the body is read. Rights are the broker's to check.
func (s *Server) guard(mux *http.ServeMux, next http.Handler) http.Handler {
	origins := http.NewCrossOriginProtection()
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		open := func() bool {
			_, pattern := mux.Handler(r)
			return slices.Contains(openPatterns, pattern)
		}
		if err := cmp.Or(s.checkHost(r.Host), s.checkCertificate(r)); err != nil {
			refuse(w, r, err)
			return
		}
		// The check passes every GET, as one that changes nothing. Ours should not be read either.
		if origins.Check(&http.Request{Method: http.MethodPost, Host: r.Host, URL: r.URL, Header: r.Header}) != nil && (r.Method == http.MethodPost || !open()) {
			refuse(w, r, fault.New(fault.ClusterDenied, "a web page from another origin cannot use this server"))
			return
		}
		caller, err := new(acl.Principal), s.node.CheckAuthFlag()
		if s.cfg.Auth {
			caller, err = rest.Identify(s.broker, s.external, r)
		}
		if err != nil && !open() {
			refuse(w, r, err)
			return
		}
		next.ServeHTTP(w, r.WithContext(acl.WithPrincipal(r.Context(), caller)))
	})
}

var rpcErrors = connect.NewErrorWriter()

// refuse answers in the form that the caller's protocol expects.
func refuse(w http.ResponseWriter, r *http.Request, err error) {
	if fault.CodeOf(err) == fault.Unauthenticated && r.Header.Get(rest.ConsoleHeader) == "" {
		challenge := `Basic realm="oncelog", charset="UTF-8"`
		if _, ok := oauth.Bearer(r.Header.Get("Authorization")); ok {
			challenge = `Bearer realm="oncelog", error="invalid_token"`
		}
		w.Header().Set("WWW-Authenticate", challenge)
	}
	if r.Method == http.MethodPost && (strings.HasPrefix(r.URL.Path, "/oncelog.") || strings.HasPrefix(r.URL.Path, "/grpc.")) {
		_ = rpcErrors.Write(w, r, protoconv.Error(err)) // It fails only if the client has gone.
		return
	}
	rest.WriteError(w, err)
}

// needs puts a handler that is not the broker's behind a right on the cluster.
func (s *Server) needs(op acl.Operation, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if err := s.broker.Authorize(r.Context(), op, acl.Cluster); err != nil {
			refuse(w, r, err)
			return
		}
		next.ServeHTTP(w, r)
	})
}
