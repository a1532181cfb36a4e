package server

import (
	"crypto/tls"
	"net"
	"net/http"
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/security/certs"
	"github.com/oncelog/oncelog/internal/security/oauth"
)

var clientAuthPolicies = map[string]tls.ClientAuthType{
	"none": tls.NoClientCert, "requested": tls.VerifyClientCertIfGiven, "required": tls.RequireAndVerifyClientCert,
}

// openExternal sets up logins by certificate and by token. It refuses settings that would check nothing.
func (s *Server) openExternal(l *settings.Logins) (err error) {
	s.clientAuth = clientAuthPolicies[l.ClientAuth]
	asks, takesTokens := s.clientAuth != tls.NoClientCert, l.KeysURL != "" || l.Issuer != "" || len(l.Audiences) > 0
	switch {
	case asks && (!s.cfg.Auth || s.certs == nil || l.ClientCAFile == ""):
		return fault.New(fault.InvalidSetting, "ssl.client.auth=%s needs --auth, --tls-cert, --tls-key and ssl.truststore.location", l.ClientAuth)
	case !asks && l.ClientCAFile != "":
		return fault.New(fault.InvalidSetting, "ssl.truststore.location is for clients' certificates, and needs ssl.client.auth=required or requested")
	case takesTokens && !s.cfg.Auth:
		return fault.New(fault.InvalidSetting, "the sasl.oauthbearer settings need --auth, without which no token is checked")
	}
	if s.external.Mapping, err = certs.ParseMapping(l.PrincipalRules); err != nil {
		return fault.New(fault.InvalidSetting, "invalid value for ssl.principal.mapping.rules: %v", err)
	}
	if takesTokens {
		s.external.Tokens, err = oauth.Open(oauth.Config{
			KeysURL: l.KeysURL, RefreshEvery: settings.Millis(l.KeysRefreshMs), Issuer: l.Issuer, Audiences: l.Audiences,
			NameClaim: l.NameClaim, ClockSkew: time.Duration(l.ClockSkewSeconds) * time.Second,
		}, s.log)
	}
	return err
}

func (s *Server) closeExternal() {
	if s.external.Tokens != nil {
		s.external.Tokens.Close()
	}
}

// kafkaTLS wraps a Kafka listener. As in Kafka, one whose protocol is SASL_SSL asks for no certificate.
func (s *Server) kafkaTLS(l *kafkaListener) net.Listener {
	if l.sasl {
		return s.withTLS(s.withinFiles(l.socket), tls.NoClientCert)
	}
	return s.withTLS(s.withinFiles(l.socket), s.clientAuth)
}

// httpClientAuth lets a handshake through without a certificate, since probes have none. checkCertificate does the rest.
func (s *Server) httpClientAuth() tls.ClientAuthType {
	if s.clientAuth == tls.NoClientCert {
		return tls.NoClientCert
	}
	return tls.VerifyClientCertIfGiven
}

// checkCertificate holds every request but a probe to ssl.client.auth=required.
func (s *Server) checkCertificate(r *http.Request) error {
	if s.clientAuth != tls.RequireAndVerifyClientCert || r.TLS != nil && len(r.TLS.VerifiedChains) > 0 {
		return nil
	}
	// A probe that carried a password would let a client without a certificate try guesses.
	if (r.URL.Path == "/healthz" || r.URL.Path == "/readyz") && r.Header.Get("Authorization") == "" {
		return nil
	}
	return fault.New(fault.Unauthenticated, "this server needs a client certificate (--tls-client-cert and --tls-client-key)")
}
