package server_test

import (
	"bytes"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/cookiejar"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/oncelog/oncelog/internal/base/vfs"
	"github.com/oncelog/oncelog/internal/testkit/certstest"
	"github.com/oncelog/oncelog/oncelogtest"
	"github.com/oncelog/oncelog/server"
)

func soon(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

func TestEveryMechanismOverTLS(t *testing.T) {
	t.Parallel()
	ca, dir := certstest.NewAuthority(t), t.TempDir()
	files := ca.Issue(dir, "first")
	log := must(os.Create(filepath.Join(dir, "log")))
	defer log.Close()
	r := newSecureRig(t, server.Config{
		TLSCertFile: files.Cert, TLSKeyFile: files.Key, Logger: slog.New(slog.NewTextHandler(log, &slog.HandlerOptions{Level: slog.LevelDebug})),
	})
	for _, c := range []struct {
		user, password string
		want           error
	}{{"root", passwordOf("root"), nil}, {"root", passwordOf("ann"), kerr.SaslAuthenticationFailed}, {passwordOf("x"), "y", kerr.SaslAuthenticationFailed}} {
		credentials := scram.Auth{User: c.user, Pass: c.password}
		for _, m := range []sasl.Mechanism{credentials.AsSha256Mechanism(), credentials.AsSha512Mechanism(), plain.Auth{User: c.user, Pass: c.password}.AsMechanism()} {
			cl := must(kgo.NewClient(kgo.SeedBrokers(r.KafkaAddr()), kgo.DialTLSConfig(ca.Client()), kgo.SASL(m), kgo.RequestRetries(0)))
			if _, err := kmsg.NewPtrMetadataRequest().RequestWith(t.Context(), cl); !errors.Is(err, c.want) {
				t.Errorf("%s as %s gives %v, want %v", m.Name(), c.user, err, c.want)
			}
			cl.Close()
		}
	}

	r.http.Transport = &http.Transport{TLSClientConfig: ca.Client(), ForceAttemptHTTP2: true}
	if res, body := r.send("root", "GET", "/metrics", ""); res.ProtoMajor != 2 || !strings.Contains(body, "oncelog_logins_refused_total 6") {
		t.Errorf("metrics over %s are %.200s", res.Proto, body)
	}
	ca.Issue(dir, "second")
	for _, address := range []string{r.KafkaAddr(), r.HTTPAddr()} {
		soon(t, address+" shows the new certificate", func() bool {
			conn := must(tls.Dial("tcp", address, ca.Client()))
			defer conn.Close()
			return conn.ConnectionState().PeerCertificates[0].Subject.CommonName == "second"
		})
	}
	check(r.Close())
	for _, root := range []string{r.dir, dir} {
		check(vfs.Walk(vfs.OS(), root, func(path string, _ int64) error {
			if bytes.Contains(must(os.ReadFile(path)), []byte("ssword of")) {
				t.Errorf("%s holds a password", path)
			}
			return nil
		}))
	}
}

func TestSASLStates(t *testing.T) {
	t.Parallel()
	r := newSecureRig(t, server.Config{})
	metadata, token := &kmsg.MetadataRequest{Version: 4}, "\x00root\x00"+passwordOf("root")
	for name, logIn := range map[string]func(rawKafka) (admitted bool){
		"bare tokens after v0": func(c rawKafka) bool {
			c.ask(&kmsg.SASLHandshakeRequest{Mechanism: "PLAIN"})
			return c.frame([]byte(token)) != nil
		},
		"a wrong bare token": func(c rawKafka) bool {
			c.ask(&kmsg.SASLHandshakeRequest{Mechanism: "PLAIN"})
			return c.frame([]byte(token+"x")) != nil
		},
		"no handshake": func(c rawKafka) bool {
			c.ask(&kmsg.SASLAuthenticateRequest{SASLAuthBytes: []byte(token)})
			return false
		},
		"an unknown mechanism": func(c rawKafka) bool {
			resp := c.ask(&kmsg.SASLHandshakeRequest{Version: 1, Mechanism: "GSSAPI"}).(*kmsg.SASLHandshakeResponse)
			return resp.ErrorCode != kerr.UnsupportedSaslMechanism.Code || len(resp.SupportedMechanisms) != 3
		},
		"acting as another": func(c rawKafka) bool {
			c.ask(&kmsg.SASLHandshakeRequest{Version: 1, Mechanism: "PLAIN"})
			c.ask(&kmsg.SASLAuthenticateRequest{SASLAuthBytes: []byte("root\x00ann\x00" + passwordOf("ann"))})
			return false
		},
		"half of SCRAM": func(c rawKafka) bool {
			c.ask(&kmsg.SASLHandshakeRequest{Version: 1, Mechanism: "SCRAM-SHA-256"})
			c.ask(&kmsg.SASLAuthenticateRequest{SASLAuthBytes: []byte("n,,n=root,r=abc")})
			return false
		},
	} {
		c := r.kafka("")
		if said, works := logIn(c), c.ask(metadata) != nil; said != works || works != (name == "bare tokens after v0") {
			t.Errorf("%s: admitted %v, and requests work %v", name, said, works)
		}
		c.Close()
	}

	r.grant("create cluster")
	c := r.kafka("ann")
	defer c.Close()
	create := &kmsg.CreateTopicsRequest{Version: 4, ValidateOnly: true, Topics: []kmsg.CreateTopicsRequestTopic{{Topic: "t", NumPartitions: 1, ReplicationFactor: 1}}}
	codes := []int16{c.ask(&kmsg.SASLHandshakeRequest{Version: 1, Mechanism: "PLAIN"}).(*kmsg.SASLHandshakeResponse).ErrorCode}
	codes = append(codes, c.ask(create).(*kmsg.CreateTopicsResponse).Topics[0].ErrorCode)
	if want := []int16{kerr.IllegalSaslState.Code, 0}; !slices.Equal(codes, want) {
		t.Errorf("a second login and a request give %v, want %v", codes, want)
	}
}

func TestBrowserSessions(t *testing.T) {
	t.Parallel()
	r := newSecureRig(t, server.Config{})
	r.http.Jar = must(cookiejar.New(nil))
	want := func(status int, method, path, body string, headers ...string) *http.Response {
		t.Helper()
		res, answer := r.send("", method, path, body, headers...)
		if res.StatusCode != status {
			t.Fatalf("%s %s gives %d %s, want %d", method, path, res.StatusCode, answer, status)
		}
		return res
	}
	console, login := []string{"X-Oncelog-Console", "1"}, fmt.Sprintf(`{"user":"root","password":%q}`, passwordOf("root"))
	if want(401, "GET", "/metrics", "").Header.Get("WWW-Authenticate") == "" || want(401, "GET", "/metrics", "", console...).Header.Get("WWW-Authenticate") != "" {
		t.Error("only the console should be spared the browser's dialog")
	}
	want(401, "POST", "/v1/login", `{"user":"root","password":"x"}`)
	want(403, "POST", "/v1/login", login, "Origin", "https://example.com")
	cookie := want(200, "POST", "/v1/login", login).Cookies()[0]
	if !cookie.HttpOnly || cookie.SameSite != http.SameSiteStrictMode {
		t.Errorf("the cookie is %v", cookie)
	}
	want(200, "GET", "/metrics", "")
	want(401, "POST", "/lock", `["a"]`)
	want(200, "POST", "/lock", `["a"]`, console...)
	want(200, "POST", "/v1/logout", "")
	want(401, "GET", "/metrics", "", "Cookie", cookie.Name+"="+cookie.Value)
}

func TestOtherSitesCannotUseALoopbackServer(t *testing.T) {
	srv := oncelogtest.Start(t)
	client := &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	for _, c := range []struct {
		status       int
		method, path string
		headers      []string
	}{
		{200, "POST", "/lock", nil},
		{200, "POST", "/lock", []string{"Origin", srv.URL(), "Sec-Fetch-Site", "same-origin"}},
		{200, "POST", "/lock", []string{"Host", "LocalHost:9080"}},
		{200, "POST", "/lock", []string{"Host", "[::1]:9080"}},
		{200, "GET", "/healthz", []string{"Sec-Fetch-Site", "cross-site"}},
		{403, "POST", "/lock", []string{"Origin", "https://example.com"}},
		{403, "POST", "/lock", []string{"Origin", "null"}},
		{403, "POST", "/lock", []string{"Sec-Fetch-Site", "same-site"}},
		{403, "POST", "/oncelog.v1.TopicService/ListTopics", []string{"Sec-Fetch-Site", "cross-site"}},
		{403, "OPTIONS", "/lock", []string{"Origin", "https://example.com"}},
		{403, "GET", "/metrics", []string{"Sec-Fetch-Site", "cross-site"}},
		{403, "GET", "/metrics", []string{"Host", "example.com:9080", "Sec-Fetch-Site", "same-origin"}},
		{403, "GET", "/", []string{"Host", "localhost.example.com"}},
	} {
		res, body := exchange(client, must(http.NewRequest(c.method, srv.URL()+c.path, strings.NewReader(`["a"]`))), c.headers...)
		if res.StatusCode != c.status || res.Header.Get("Access-Control-Allow-Origin") != "" {
			t.Errorf("%s %s with %q gives %d %.100s, want %d", c.method, c.path, c.headers, res.StatusCode, body, c.status)
		}
	}
}

// Each of these is refused before anything listens.
func TestOpenToTheNetworkOnlyOnPurpose(t *testing.T) {
	for want, cfg := range map[string]server.Config{
		"0.0.0.0:0 would let anyone": {Kafka: "0.0.0.0:0"},
		"--insecure if":              {HTTP: ":0"},
		"add --auth":                 {Settings: map[string]string{"listeners": "A://127.0.0.1:0,B://[::]:0"}},
		"act as a node":              {Peer: "0.0.0.0:0", Auth: true},
		"peers on 127.0.0.1:0":       {Peer: "127.0.0.1:0", Auth: true},
		"oncelog user add":           {HTTP: "127.0.0.1:0", Auth: true},
		"both --tls-cert":            {TLSCertFile: "cert.pem"},
		"read the TLS files":         {TLSCertFile: "missing.pem", TLSKeyFile: "missing.pem"},
	} {
		srv, err := server.Open(t.TempDir(), cfg)
		if err == nil {
			check(srv.Close())
		}
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
