package main

import (
	"crypto/x509/pkix"
	"path/filepath"
	"testing"
	"time"

	"github.com/oncelog/oncelog/internal/testkit/certstest"
	"github.com/oncelog/oncelog/internal/testkit/oauthtest"
	"github.com/oncelog/oncelog/server"
)

func TestCommandsLogInWithATokenOrACertificate(t *testing.T) {
	c, dir := &cli{t: t, env: map[string]string{}}, filepath.Join(t.TempDir(), "data")
	ca, issuer, password := certstest.NewAuthority(t), oauthtest.NewIssuer(t), c.file("password", "secret")
	files, given := ca.Issue(t.TempDir(), "node"), issuer.Serve()
	given["ssl.client.auth"], given["ssl.truststore.location"] = "requested", ca.File
	c.ok("user", "add", "root", "--admin", "--data", dir, "--new-password-file", password)
	srv, err := server.Open(dir, server.Config{HTTP: "127.0.0.1:0", Auth: true, TLSCertFile: files.Cert, TLSKeyFile: files.Key, Settings: given})
	if err != nil {
		t.Fatal(err)
	}
	defer srv.Close()
	c.env["ONCELOG_SERVER"], c.env["ONCELOG_TLS_CA"] = srv.URL(), ca.File
	c.ok("acl", "add", "billing", "--allow", "create,write", "--topic", "shop", "--user", "root", "--password-file", password)
	c.ok("acl", "add", "User:CN=reports,O=Shop", "--allow", "read", "--topic", "shop", "--user", "root", "--password-file", password)

	token := c.file("token", issuer.Token("billing", time.Hour)+"\n")
	c.stdin = "one\n"
	c.ok("produce", "shop", "--token-file", token)
	c.fails(1, "billing lacks the right to read", "consume", "shop", "--token-file", token)
	c.fails(1, "the token has expired", "topic", "list", "--token-file", c.file("token", issuer.Token("billing", -time.Hour)))
	c.fails(1, "read the token", "topic", "list", "--token-file", token+".missing")
	c.fails(2, "not both", "topic", "list", "--token-file", token, "--user", "root", "--password-file", password)

	client := ca.IssueClient(pkix.Name{CommonName: "reports", Organization: []string{"Shop"}}, time.Hour)
	c.prints("one\n", "consume", "shop", "--tls-client-cert", client.Cert, "--tls-client-key", client.Key)
	c.fails(2, "go together", "consume", "shop", "--tls-client-cert", client.Cert)
	c.fails(1, "does not match", "consume", "shop", "--tls-client-cert", client.Cert, "--tls-client-key", files.Key)
}
