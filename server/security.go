package server

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/security/certs"
)

// importEvery is how soon a cluster's member tries again to add the users that wait in its directory.
const importEvery = 100 * time.Millisecond

// secure loads the certificates, and refuses a configuration that would be open to the network
// by accident. It runs before anything is created or listened on.
func (s *Server) secure(clientCAFile string) (err error) {
	cfg := s.cfg
	if (cfg.TLSCertFile == "") != (cfg.TLSKeyFile == "") || cfg.TLSPeerCAFile != "" && cfg.TLSCertFile == "" {
		return fault.New(fault.InvalidSetting, "TLS needs both --tls-cert and --tls-key")
	}
	if cfg.Auth && cfg.AuthOff {
		return fault.New(fault.InvalidSetting, "Auth and AuthOff cannot both be set")
	}
	if cfg.TLSCertFile != "" {
		if s.certs, err = certs.Open(certs.Files{Cert: cfg.TLSCertFile, Key: cfg.TLSKeyFile, PeerCA: cfg.TLSPeerCAFile, ClientCA: clientCAFile}, s.log); err != nil {
			return err
		}
	}
	addresses := []string{cfg.HTTP}
	for _, l := range s.kafkaListeners {
		addresses = append(addresses, l.address)
	}
	for _, address := range addresses {
		switch {
		case !beyondLoopback(address):
		case !cfg.Auth && !cfg.Insecure:
			return fault.New(fault.InvalidSetting, "listening on %s would let anyone who can reach it read, change and delete everything; "+
				"add --auth to require a login, or --insecure if the network is trusted", address)
		case cfg.Auth && s.certs == nil:
			s.log.Warn("passwords and records cross the network unencrypted; add --tls-cert and --tls-key", "address", address)
		}
	}
	// Under Auth the machine's other users are not trusted, and they can reach loopback.
	if (beyondLoopback(cfg.Peer) || cfg.Auth && cfg.Peer != "") && s.certs == nil && !cfg.Insecure {
		return fault.New(fault.InvalidSetting, "listening for peers on %s would let anyone who can reach it act as a node, which --auth does not prevent; "+
			"add --tls-cert and --tls-key, so that nodes check each other, or --insecure if everyone who can reach it is trusted", cfg.Peer)
	}
	return nil
}

// beyondLoopback reports whether other machines could reach a listener on address.
// It is false for one that cannot be listened on, which then fails with its own error.
func beyondLoopback(address string) bool {
	if address == "" {
		return false
	}
	resolved, err := net.ResolveTCPAddr("tcp", address)
	return err == nil && !resolved.IP.IsLoopback()
}

// withTLS wraps a listener for clients, if there is a certificate.
func (s *Server) withTLS(socket net.Listener, clientAuth tls.ClientAuthType, protocols ...string) net.Listener {
	if s.certs == nil {
		return socket
	}
	if clientAuth != tls.NoClientCert {
		return tls.NewListener(socket, s.certs.ServerAsking(clientAuth, protocols...))
	}
	return tls.NewListener(socket, s.certs.Server(protocols...))
}

// peerTLS returns the configuration for both ends of connections between nodes, or nil for none.
func (s *Server) peerTLS() *tls.Config {
	if s.certs == nil {
		return nil
	}
	return s.certs.Peer()
}

// importUsers adds the users that `oncelog user add --data` left. A cluster's member can
// only do so once a majority has gathered, so it keeps trying until the store closes.
func (s *Server) importUsers() error {
	if !s.node.Clustered() {
		return s.importOnce()
	}
	s.importing.Go(func() {
		for reported := ""; ; {
			if s.node.Ready() == nil {
				err := s.importOnce()
				if err == nil {
					return
				}
				if !fault.Retriable(err) && err.Error() != reported {
					reported = err.Error()
					s.log.Error("cannot add the users that wait in the data directory", "error", err)
				}
			}
			select {
			case <-time.After(importEvery):
			case <-s.node.Done():
				return
			}
		}
	})
	return nil
}

func (s *Server) importOnce() error {
	if err := s.node.ImportUsers(context.Background()); err != nil {
		return err
	}
	if !s.cfg.Auth || len(s.node.View().Users) > 0 {
		return nil
	}
	const problem = "--auth is on, but there is no user to log in as"
	command := fmt.Sprintf("oncelog user add NAME --admin --data %s --new-password-file FILE", s.node.Dir())
	if !s.node.Clustered() {
		return fault.New(fault.InvalidSetting, "%s; add one with `%s`", problem, command)
	}
	// A member keeps running, since another may bring the first user, and needs a majority to add it.
	v, err := s.node.FreshView(context.Background())
	if err == nil && len(v.Users) == 0 {
		s.log.Warn(problem+"; unless another node brings one, stop this node, add one, and start it again", "command", command)
	}
	return err
}

func securityMetrics(s *Server, sc *scrape) {
	if authenticator := s.broker.Authenticator(); authenticator != nil {
		sc.counter("logins_refused_total", "Logins refused, on every port.", float64(authenticator.Failures()))
	}
	if tokens := s.external.Tokens; tokens != nil {
		failing := 0.0
		if tokens.Failing() {
			failing = 1
		}
		sc.gauge("oauth_keys_failing", "1 if the last fetch of the OAuth issuer's keys failed.", failing)
	}
	if s.certs != nil {
		sc.gauge("tls_certificate_expiry_timestamp_seconds", "When the certificate in use expires.", float64(s.certs.Expires().Unix()))
	}
	if limits := s.httpLimits; s.httpSocket != nil {
		sc.gauge("http_connections", "Open HTTP connections.", float64(limits.connections.Load()))
		sc.counter("http_connections_refused_total", "HTTP connections closed at once, at a limit.", float64(limits.refused.Load()))
		sc.gauge("http_request_bytes", "Memory counted for the bodies of HTTP requests in flight.", float64(limits.bodies.Used()))
		sc.gauge("http_reply_bytes", "Memory counted for records that HTTP and gRPC readers have yet to receive.", float64(limits.reads.Used()))
	}
}
