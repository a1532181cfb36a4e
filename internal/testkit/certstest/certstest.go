package certstest

import (
	"cmp"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/oncelog/oncelog/internal/security/certs"
)

// Authority signs certificates for the loopback addresses.
type Authority struct {
	// File holds its own certificate.
	File string

	t    testing.TB
	cert *x509.Certificate
	key  *ecdsa.PrivateKey
}

// NewAuthority returns a new one, whose files last as long as the test.
func NewAuthority(t testing.TB) *Authority {
	a := &Authority{File: filepath.Join(t.TempDir(), "ca.pem"), t: t}
	a.cert, a.key = a.sign(a.File, &x509.Certificate{Subject: pkix.Name{CommonName: "test authority"}, IsCA: true, KeyUsage: x509.KeyUsageCertSign})
	return a
}

// Issue writes a certificate with a common name, and its key, to dir. It replaces any that are there.
func (a *Authority) Issue(dir, name string) certs.Files {
	files := certs.Files{Cert: filepath.Join(dir, "cert.pem"), Key: filepath.Join(dir, "key.pem"), PeerCA: a.File}
	a.issue(files, &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, DNSNames: []string{"localhost"}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1), net.IPv6loopback},
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	})
	return files
}

// IssueClient writes a client's certificate and its key. It names no usage, so only its authority keeps it from acting as a server's.
func (a *Authority) IssueClient(subject pkix.Name, life time.Duration) certs.Files {
	dir := a.t.TempDir()
	files := certs.Files{Cert: filepath.Join(dir, "cert.pem"), Key: filepath.Join(dir, "key.pem")}
	a.issue(files, &x509.Certificate{Subject: subject, NotAfter: time.Now().Add(life)})
	return files
}

// Below returns a new authority whose certificate a has signed.
func (a *Authority) Below(name string) *Authority {
	below := &Authority{File: filepath.Join(a.t.TempDir(), "ca.pem"), t: a.t}
	below.cert, below.key = a.sign(below.File, &x509.Certificate{Subject: pkix.Name{CommonName: name}, IsCA: true, KeyUsage: x509.KeyUsageCertSign})
	return below
}

func (a *Authority) issue(files certs.Files, template *x509.Certificate) {
	_, key := a.sign(files.Cert, template)
	der, err := x509.MarshalPKCS8PrivateKey(key)
	a.check(err)
	a.write(files.Key, "PRIVATE KEY", der)
}

// ClientWith is Client for one that shows a certificate, whichever authorities the server asks for.
func (a *Authority) ClientWith(files certs.Files) *tls.Config {
	cert, err := tls.LoadX509KeyPair(files.Cert, files.Key)
	a.check(err)
	config := a.Client()
	config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &cert, nil }
	return config
}

// Client returns a configuration that trusts only a.
func (a *Authority) Client() *tls.Config {
	config := &tls.Config{RootCAs: x509.NewCertPool()}
	config.RootCAs.AddCert(a.cert)
	return config
}

func (a *Authority) sign(path string, template *x509.Certificate) (*x509.Certificate, *ecdsa.PrivateKey) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	a.check(err)
	template.NotBefore, template.NotAfter, template.BasicConstraintsValid = time.Now().Add(-time.Hour), cmp.Or(template.NotAfter, time.Now().Add(24*time.Hour)), true
	parent, signer := a.cert, a.key
	if parent == nil {
		parent, signer = template, key
	}
	der, err := x509.CreateCertificate(rand.Reader, template, parent, key.Public(), signer)
	a.check(err)
	a.write(path, "CERTIFICATE", der)
	cert, err := x509.ParseCertificate(der)
	a.check(err)
	return cert, key
}

func (a *Authority) write(path, kind string, der []byte) {
	a.check(os.WriteFile(path, pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}), 0o600))
}

func (a *Authority) check(err error) {
	if err != nil {
		a.t.Helper()
		a.t.Fatal(err)
	}
}
