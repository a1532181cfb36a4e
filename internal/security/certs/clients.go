package certs

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"slices"
)

// ServerAsking is Server for a port that asks clients for a certificate from Files.ClientCA.
func (s *Source) ServerAsking(policy tls.ClientAuthType, protocols ...string) *tls.Config {
	config := s.Server(protocols...)
	config.GetConfigForClient = func(*tls.ClientHelloInfo) (*tls.Config, error) {
		asking := s.Server(protocols...)
		// A resumed session would outlive the authority that it was checked against.
		asking.ClientAuth, asking.ClientCAs, asking.SessionTicketsDisabled = policy, s.current().clientCAs, true
		return asking, nil
	}
	return config
}

func parseAuthorities(text []byte) (authorities []*x509.Certificate) {
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		if cert, err := x509.ParseCertificate(block.Bytes); err == nil {
			authorities = append(authorities, cert)
		}
	}
	return authorities
}

// loadClientCAs refuses authorities whose certificates would also pass as nodes'.
func (l *loaded) loadClientCAs(files Files, clientPEM, peerPEM []byte) error {
	l.clientCAs, l.clientAuthorities = x509.NewCertPool(), parseAuthorities(clientPEM)
	if len(l.clientAuthorities) == 0 {
		return fmt.Errorf("%s holds no PEM certificate", files.ClientCA)
	}
	peers := parseAuthorities(peerPEM)
	for _, client := range l.clientAuthorities {
		l.clientCAs.AddCert(client)
		for _, peer := range peers {
			if sameKey(client, peer) || client.CheckSignatureFrom(peer) == nil {
				return fmt.Errorf("a client's certificate from %q in %s could act as a node, since --tls-peer-ca trusts that authority too; "+
					"give the nodes an authority of their own", client.Subject, files.ClientCA)
			}
		}
	}
	return nil
}

// signsClients reports whether cert is one of the authorities for clients.
func (l *loaded) signsClients(cert *x509.Certificate) bool {
	return slices.ContainsFunc(l.clientAuthorities, func(authority *x509.Certificate) bool { return sameKey(authority, cert) })
}

func sameKey(a, b *x509.Certificate) bool {
	return bytes.Equal(a.RawSubjectPublicKeyInfo, b.RawSubjectPublicKeyInfo)
}
