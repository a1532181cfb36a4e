package certs_test

import (
	"crypto/tls"
	"io"
	"log/slog"
	"net"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"github.com/oncelog/oncelog/internal/security/certs"
	"github.com/oncelog/oncelog/internal/testkit/certstest"
)

func open(t *testing.T, files certs.Files) *certs.Source {
	s, err := certs.Open(files, slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	return s
}

// connect returns the name on the server's certificate, or "" if either end refused the other.
func connect(client, server *tls.Config) string {
	near, far := net.Pipe()
	defer near.Close()
	go func() {
		defer far.Close()
		_ = far.SetDeadline(time.Now().Add(time.Millisecond)) // Both ends may be writing when one refuses.
		_, _ = tls.Server(far, server).Write([]byte{1})
	}()
	conn := tls.Client(near, client)
	if _, err := io.ReadFull(conn, make([]byte, 1)); err != nil {
		return ""
	}
	return conn.ConnectionState().PeerCertificates[0].Subject.CommonName
}

func TestPeersCheckEachOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ours, theirs := certstest.NewAuthority(t), certstest.NewAuthority(t)
		one, two, stranger := ours.Issue(t.TempDir(), "one"), ours.Issue(t.TempDir(), "two"), theirs.Issue(t.TempDir(), "stranger")
		stranger.PeerCA = ours.File // It would accept us.
		pinned := func(f certs.Files) *tls.Config { return open(t, certs.Files{Cert: f.Cert, Key: f.Key}).Peer() }
		anonymous := ours.Client()
		anonymous.ServerName = "localhost"
		for name, c := range map[string]struct {
			client, server *tls.Config
			want           string
		}{
			"members":                 {open(t, two).Peer(), open(t, one).Peer(), "one"},
			"a stranger dials":        {open(t, stranger).Peer(), open(t, one).Peer(), ""},
			"a stranger answers":      {open(t, one).Peer(), open(t, stranger).Peer(), ""},
			"no certificate":          {anonymous, open(t, one).Peer(), ""},
			"a client's port":         {anonymous, open(t, one).Server(), "one"},
			"one shared certificate":  {pinned(one), pinned(one), "one"},
			"two without a --peer-ca": {open(t, two).Peer(), pinned(one), ""},
		} {
			if got := connect(c.client, c.server); got != c.want {
				t.Errorf("%s: got %q, want %q", name, got, c.want)
			}
		}
	})
}

func TestRenewalNeverLeavesNoCertificate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ca, dir := certstest.NewAuthority(t), t.TempDir()
		files := ca.Issue(dir, "first")
		config := open(t, files).Peer()
		for _, step := range []struct {
			change func() error
			want   string
		}{
			{func() error { return os.Rename(ca.Issue(t.TempDir(), "half").Cert, files.Cert) }, "first"},
			{func() error { return os.Remove(files.Key) }, "first"},
			{func() error { ca.Issue(dir, "second"); return nil }, "second"},
		} {
			if err := step.change(); err != nil {
				t.Fatal(err)
			}
			time.Sleep(time.Second)
			if got := connect(config, config); got != step.want {
				t.Fatalf("the certificate is %q, want %q", got, step.want)
			}
		}
	})
}
