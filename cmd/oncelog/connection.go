package main

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"os"
	"strings"
	"time"

	"connectrpc.com/connect"
	"github.com/spf13/cobra"

	"github.com/oncelog/oncelog/internal/apiclient"
)

// connection holds the flags that say which server to use, and the connection made from them.
type connection struct {
	server, user, passwordFile, caFile string
	tokenFile, certFile, keyFile       string
	conn                               *apiclient.Conn
}

// clientCommand gives cmd the flags of a command that talks to a server, and returns it.
func (a *app) clientCommand(cmd *cobra.Command) *cobra.Command {
	c, flags := &a.connection, cmd.Flags()
	flags.StringVar(&c.server, "server", "http://127.0.0.1:9080", "the server's `URL`, or several with commas between")
	flags.StringVar(&c.user, "user", "", "log in under this `NAME`")
	flags.StringVar(&c.passwordFile, "password-file", "", "read the user's password from `FILE`")
	flags.StringVar(&c.caFile, "tls-ca", "", "trust the certificates in this PEM `FILE` for https")
	flags.StringVar(&c.tokenFile, "token-file", "", "log in with the OAuth token in `FILE`, which is read for each request")
	flags.StringVar(&c.certFile, "tls-client-cert", "", "log in with the PEM certificate in `FILE`")
	flags.StringVar(&c.keyFile, "tls-client-key", "", "the `FILE` with that certificate's key")
	fromEnvironment(flags, "server", "user", "password-file", "tls-ca", "token-file", "tls-client-cert", "tls-client-key")
	return a.jsonCommand(cmd)
}

// jsonCommand gives cmd the --json flag, and returns it.
func (a *app) jsonCommand(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().BoolVar(&a.json, "json", false, "print JSON")
	return cmd
}

// stub returns a generated client for the server that the flags name:
//
//	topics, err := stub(a, oncelogv1connect.NewTopicServiceClient)
func stub[T any](a *app, newClient func(connect.HTTPClient, string, ...connect.ClientOption) T) (T, error) {
	conn, err := a.connect()
	if err != nil {
		var none T
		return none, err
	}
	return apiclient.Stub(conn, newClient), nil
}

// connect returns the connection that the flags describe. It is closed when the command ends.
func (a *app) connect() (*apiclient.Conn, error) {
	c := &a.connection
	if c.conn != nil {
		return c.conn, nil
	}
	config, err := c.config()
	if err != nil {
		return nil, err
	}
	if c.conn, err = apiclient.New(config); err != nil {
		return nil, usagef("--server: %w", err)
	}
	return c.conn, nil
}

// startGrace lets a script run a command right after it has started a server.
const startGrace = 2 * time.Second

// healthTimeout is how long a reply may take before the server must show that it is alive, and how long it has to.
const healthTimeout = 10 * time.Second

func (c *connection) config() (config apiclient.Config, err error) {
	config = apiclient.Config{Addresses: c.server, User: c.user, StartBy: time.Now().Add(startGrace), HealthTimeout: healthTimeout}
	if (c.user == "") != (c.passwordFile == "") {
		return config, usagef("--user and --password-file go together")
	}
	if (c.certFile == "") != (c.keyFile == "") {
		return config, usagef("--tls-client-cert and --tls-client-key go together")
	}
	if c.user != "" && c.tokenFile != "" {
		return config, usagef("give --user or --token-file, not both")
	}
	if c.tokenFile != "" {
		config.Token = func(context.Context) (string, error) { return readSecret("token", c.tokenFile) }
	}
	if c.passwordFile != "" {
		if config.Password, err = readPassword(c.passwordFile); err != nil {
			return config, err
		}
	}
	if c.caFile != "" {
		pem, err := os.ReadFile(c.caFile)
		if err != nil {
			return config, fmt.Errorf("--tls-ca: %w", err)
		}
		config.TLS = &tls.Config{RootCAs: x509.NewCertPool()}
		if !config.TLS.RootCAs.AppendCertsFromPEM(pem) {
			return config, fmt.Errorf("--tls-ca: %s holds no PEM certificate", c.caFile)
		}
	}
	if c.certFile != "" {
		// The files are read for each connection, so that a long command outlasts a renewal.
		load := func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			cert, err := tls.LoadX509KeyPair(c.certFile, c.keyFile)
			return &cert, err
		}
		if _, err := load(nil); err != nil {
			return config, fmt.Errorf("--tls-client-cert and --tls-client-key: %w", err)
		}
		config.TLS = cmp.Or(config.TLS, new(tls.Config))
		config.TLS.GetClientCertificate = load
	}
	return config, nil
}

func (c *connection) close() {
	if c.conn != nil {
		c.conn.Close()
	}
}

func readPassword(path string) (string, error) { return readSecret("password", path) }

// readSecret returns a file's text, without the byte-order mark and line ending that editors add.
func readSecret(what, path string) (string, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return "", fmt.Errorf("read the %s: %w", what, err)
	}
	secret := strings.TrimRight(strings.TrimPrefix(string(text), "\uFEFF"), "\r\n")
	if secret == "" {
		return "", fmt.Errorf("the %s file %s is empty", what, path)
	}
	return secret, nil
}
