package certs

import (
	"bytes"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"sync"
	"time"
)

const recheckEvery = time.Second

// Files names the PEM files to load.
type Files struct {
	Cert, Key string
	// PeerCA holds the authorities that sign the certificates of a cluster's nodes.
	// Without it a peer must show this node's own certificate.
	PeerCA string
	// ClientCA holds the authorities that sign clients' certificates. None of them may pass PeerCA.
	ClientCA string
}

type loaded struct {
	cert    tls.Certificate
	peerCAs *x509.CertPool

	clientCAs         *x509.CertPool
	clientAuthorities []*x509.Certificate // the same, as a list
}

// Source holds the newest certificates that could be loaded.
type Source struct {
	files Files
	log   *slog.Logger

	mu      sync.Mutex
	checked time.Time
	tried   [sha256.Size]byte // a hash of the files as they last were
	now     *loaded
}

// Open loads the files.
func Open(files Files, log *slog.Logger) (*Source, error) {
	s := &Source{files: files, log: log, checked: time.Now()}
	if err := s.reload(); err != nil {
		return nil, err
	}
	return s, nil
}

// reload does nothing if the files are as they last were, even if that was broken.
func (s *Source) reload() error {
	var contents [4][]byte
	var failure error
	for i, path := range []string{s.files.Cert, s.files.Key, s.files.PeerCA, s.files.ClientCA} {
		if path != "" && failure == nil {
			contents[i], failure = os.ReadFile(path)
		}
	}
	sum := sha256.Sum256(bytes.Join(contents[:], []byte{0}))
	if sum == s.tried {
		return nil
	}
	if s.tried = sum; failure != nil {
		return fmt.Errorf("read the TLS files: %w", failure)
	}
	cert, err := tls.X509KeyPair(contents[0], contents[1])
	if err != nil {
		return fmt.Errorf("load the certificate %s with the key %s: %w", s.files.Cert, s.files.Key, err)
	}
	next := &loaded{cert: cert}
	if s.files.PeerCA != "" {
		if next.peerCAs = x509.NewCertPool(); !next.peerCAs.AppendCertsFromPEM(contents[2]) {
			return fmt.Errorf("%s holds no PEM certificate", s.files.PeerCA)
		}
	}
	if s.files.ClientCA != "" {
		if err := next.loadClientCAs(s.files, contents[3], contents[2]); err != nil {
			return err
		}
	}
	s.now = next
	return nil
}

func (s *Source) current() *loaded {
	s.mu.Lock()
	defer s.mu.Unlock()
	if time.Since(s.checked) >= recheckEvery {
		s.checked = time.Now()
		before := s.now
		if err := s.reload(); err != nil {
			s.log.Warn("keeping the old TLS certificate", "error", err)
		} else if s.now != before {
			s.log.Info("reloaded the TLS certificate", "expires", s.now.cert.Leaf.NotAfter)
		}
	}
	return s.now
}

// Expires returns when the certificate in use does.
func (s *Source) Expires() time.Time { return s.current().cert.Leaf.NotAfter }

// Server returns the configuration of a port for clients, which offers the given ALPN protocols.
func (s *Source) Server(protocols ...string) *tls.Config {
	return &tls.Config{
		MinVersion: tls.VersionTLS12, NextProtos: protocols,
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return &s.current().cert, nil },
	}
}

// Peer returns the configuration for both ends of a connection between nodes: each shows its
// certificate and checks the other's. Being signed by PeerCA is what makes a node a member, so
// host names are not checked, and the system's authorities are never trusted.
func (s *Source) Peer() *tls.Config {
	config := s.Server()
	config.MinVersion, config.SessionTicketsDisabled, config.ClientAuth = tls.VersionTLS13, true, tls.RequireAnyClientCert
	config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &s.current().cert, nil }
	config.InsecureSkipVerify, config.VerifyConnection = true, s.verifyPeer // The second takes the place of what the first skips.
	return config
}

func (s *Source) verifyPeer(state tls.ConnectionState) error {
	now, chain := s.current(), state.PeerCertificates
	switch {
	case len(chain) == 0:
		return errors.New("the peer showed no certificate")
	case now.peerCAs == nil && chain[0].Equal(now.cert.Leaf):
		return nil
	case now.peerCAs == nil:
		return errors.New("the peer's certificate is not this node's own; give every node the same one, or name their authority with --tls-peer-ca")
	}
	options := x509.VerifyOptions{Roots: now.peerCAs, Intermediates: x509.NewCertPool(), KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}}
	for _, intermediate := range chain[1:] {
		options.Intermediates.AddCert(intermediate)
	}
	verified, err := chain[0].Verify(options)
	if err != nil {
		return fmt.Errorf("the peer's certificate does not pass --tls-peer-ca: %w", err)
	}
	// The authority for clients may hang below the nodes' by links that neither file holds.
	if slices.ContainsFunc(slices.Concat(verified...), now.signsClients) {
		return errors.New("the peer's certificate is a client's: it comes from an authority in ssl.truststore.location")
	}
	return nil
}
