package clientconfig

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"slices"
	"strings"

	"github.com/oncelog/oncelog/internal/base/settings"
)

// BytesMax bounds a mirror's properties in all. Java's whole store of public authorities takes a fifth of it.
const BytesMax = 1 << 20

// Config is how to connect and log in.
type Config struct {
	// Protocol is the value of security.protocol.
	Protocol string
	ClientID string
	// TLS is nil for a plain connection.
	TLS *tls.Config
	// Login is nil without SASL.
	Login *Login
}

// String names the protocol and the mechanism, and nothing that is secret.
func (c *Config) String() string {
	if c.Login == nil {
		return c.Protocol
	}
	return c.Protocol + " with " + c.Login.Mechanism
}

// New checks properties that name no file.
func New(given map[string]string) (*Config, error) {
	size := 0
	for name, value := range given {
		size += len(name) + len(value)
	}
	if size > BytesMax {
		return nil, invalid("the client's properties and stores take %d bytes, over the limit of %d", size, BytesMax)
	}
	p, err := normalize(given)
	if err != nil {
		return nil, err
	}
	for _, name := range fileProperties {
		if p[name] != "" {
			return nil, invalid("%s is for a file, and the server opens none; give PEM text in %s, %s and %s", name, trustPEM, keyPEM, chainPEM)
		}
	}
	c := &Config{Protocol: cmp.Or(p[protocol], "PLAINTEXT"), ClientID: cmp.Or(p[clientID], "oncelog-mirror")}
	if p.usesTLS() {
		if c.TLS, err = p.tlsConfig(); err != nil {
			return nil, err
		}
	}
	if p.usesSASL() {
		if c.Login, err = p.login(); err != nil {
			return nil, err
		}
	}
	return c, nil
}

func (p props) tlsConfig() (*tls.Config, error) {
	c := &tls.Config{MinVersion: tls.VersionTLS12}
	if versions := settings.SplitList(p[tlsVersions]); len(versions) > 0 && !slices.Contains(versions, "TLSv1.2") {
		if !slices.Contains(versions, "TLSv1.3") {
			return nil, invalid("%s must include TLSv1.2 or TLSv1.3", tlsVersions)
		}
		c.MinVersion = tls.VersionTLS13
	}
	if p[trustPEM] != "" {
		authorities, err := certificatesOf(p[trustPEM])
		if err != nil {
			return nil, invalid("%s: %v", trustPEM, err)
		}
		c.RootCAs = poolOf(x509.NewCertPool(), authorities)
	}
	if p[keyPEM] != "" || p[chainPEM] != "" {
		own, err := keyPair(p[keyPEM], p[chainPEM], p[keyPassword])
		if err != nil {
			return nil, invalid("the client's key and certificate: %v", err)
		}
		c.Certificates = []tls.Certificate{own}
	}
	switch algorithm, given := p[checkName]; {
	case !given || strings.EqualFold(algorithm, "https"):
	case algorithm == "" || strings.EqualFold(algorithm, "none"):
		// Go checks the chain and the name together, so the chain is checked here instead.
		c.InsecureSkipVerify = true
		c.VerifyConnection = func(s tls.ConnectionState) error {
			_, err := s.PeerCertificates[0].Verify(x509.VerifyOptions{Roots: c.RootCAs, Intermediates: poolOf(x509.NewCertPool(), s.PeerCertificates[1:])})
			if err != nil {
				return &tls.CertificateVerificationError{UnverifiedCertificates: s.PeerCertificates, Err: err}
			}
			return nil
		}
	default:
		return nil, invalid("%s must be https, none or empty", checkName)
	}
	return c, nil
}

func poolOf(pool *x509.CertPool, certificates []*x509.Certificate) *x509.CertPool {
	for _, c := range certificates {
		pool.AddCert(c)
	}
	return pool
}
