package certs_test

import (
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/oncelog/oncelog/internal/security/certs"
	"github.com/oncelog/oncelog/internal/testkit/certstest"
)

func showing(t *testing.T, paths ...string) (state tls.ConnectionState) {
	for _, path := range paths {
		text, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		block, _ := pem.Decode(text)
		cert, err := x509.ParseCertificate(block.Bytes)
		if err != nil {
			t.Fatal(err)
		}
		state.PeerCertificates = append(state.PeerCertificates, cert)
	}
	return state
}

func TestAClientsCertificateCannotActAsAPeer(t *testing.T) {
	company := certstest.NewAuthority(t)
	nodes := company.Below("nodes")
	between := nodes.Below("between")
	files := nodes.Issue(t.TempDir(), "node")
	open := func(clients *certstest.Authority) (*certs.Source, error) {
		files.ClientCA = clients.File
		return certs.Open(files, slog.New(slog.DiscardHandler))
	}
	for _, clients := range []*certstest.Authority{nodes, between} {
		if _, err := open(clients); !strings.Contains(fmt.Sprint(err), "could act as a node") {
			t.Errorf("an authority that --tls-peer-ca trusts gives %v", err)
		}
	}
	for _, clients := range []*certstest.Authority{company, between.Below("far below"), certstest.NewAuthority(t)} {
		source, err := open(clients)
		if err != nil {
			t.Fatal(err)
		}
		verify, client := source.Peer().VerifyConnection, clients.IssueClient(pkix.Name{CommonName: "node"}, time.Hour)
		if verify(showing(t, client.Cert, clients.File, between.File)) == nil {
			t.Error("a client passed as a peer")
		}
		if err := verify(showing(t, files.Cert, nodes.File)); err != nil {
			t.Errorf("a node gives %v", err)
		}
	}
}
