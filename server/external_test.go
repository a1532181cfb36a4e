package server_test

import (
	"context"
	"crypto/tls"
	"crypto/x509/pkix"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/oncelog/oncelog"
	oncelogv1 "github.com/oncelog/oncelog/api/oncelog/v1"
	"github.com/oncelog/oncelog/client"
	"github.com/oncelog/oncelog/internal/base/vfs"
	"github.com/oncelog/oncelog/internal/security/auth"
	"github.com/oncelog/oncelog/internal/testkit/certstest"
	"github.com/oncelog/oncelog/internal/testkit/oauthtest"
	"github.com/oncelog/oncelog/server"
)

// shortLife is that of a token or certificate whose end a test waits for.
const shortLife = 4 * time.Second

// allowShop lets a user do everything to the topic shop.
func (r *secureRig) allowShop(user string) {
	must(r.access.AddACLs(r.t.Context(), &oncelogv1.AddACLsRequest{Acls: []*oncelogv1.ACL{{User: user, Operation: "all", ResourceType: "topic", Resource: "shop"}}}))
}

// sasl runs an exchange of one message, and returns the answer that ends it. It is nil if the server hangs up.
func (c rawKafka) sasl(mechanism, message string) *kmsg.SASLAuthenticateResponse {
	shake, _ := c.ask(&kmsg.SASLHandshakeRequest{Version: 1, Mechanism: mechanism}).(*kmsg.SASLHandshakeResponse)
	if shake != nil && shake.ErrorCode != 0 {
		return &kmsg.SASLAuthenticateResponse{ErrorCode: shake.ErrorCode}
	}
	resp, _ := c.ask(&kmsg.SASLAuthenticateRequest{Version: 1, SASLAuthBytes: []byte(message)}).(*kmsg.SASLAuthenticateResponse)
	return resp
}

func (c rawKafka) bearer(token string) *kmsg.SASLAuthenticateResponse {
	return c.sasl("OAUTHBEARER", "n,,\x01auth=Bearer "+token+"\x01\x01")
}

// whoIs returns the user that the server takes a connection for, which its refusal to list ACLs names.
func (c rawKafka) whoIs() string {
	resp, _ := c.ask(&kmsg.DescribeACLsRequest{Version: 1, ResourceType: 1, ResourcePatternType: 1, Operation: 1, PermissionType: 1}).(*kmsg.DescribeACLsResponse)
	switch {
	case resp == nil:
		return "(closed)"
	case resp.ErrorCode == 0:
		return "(admin)"
	}
	user, _, _ := strings.Cut(strings.TrimPrefix(*resp.ErrorMessage, "user "), " lacks")
	return user
}

func (c rawKafka) awaitCut(t *testing.T) {
	t.Helper()
	if _, err := c.Read(make([]byte, 1)); err == nil || os.IsTimeout(err) {
		t.Errorf("the connection stayed open: %v", err)
	}
}

func is[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func TestATokenHasOnlyWhatACLsGiveItsName(t *testing.T) {
	t.Parallel()
	issuer, log := oauthtest.NewIssuer(t), must(os.Create(filepath.Join(t.TempDir(), "log")))
	defer log.Close()
	r := newSecureRig(t, server.Config{Settings: issuer.Serve(), Logger: slog.New(slog.NewTextHandler(log, &slog.HandlerOptions{Level: slog.LevelDebug}))})
	r.allowShop("billing")
	large := oauthtest.Claims("billing", time.Hour, map[string]any{"groups": strings.Repeat("g", 20<<10)})
	good := issuer.Sign(jose.SigningKey{Algorithm: jose.ES256, Key: issuer.Key()}, large)
	tokens := map[string]int{
		good: 200, issuer.Token("stranger", time.Hour): 403, issuer.Token("billing", -time.Second): 401, "not-a-token": 401,
		issuer.Token("root", time.Hour): 401, issuer.Token("ann", time.Hour): 401, issuer.Token("*", time.Hour): 401, issuer.Token("a\nb", time.Hour): 401,
	}
	for token, status := range tokens {
		res, body := r.send("", "POST", "/v1/topics/shop/records", `{"value":"x"}`, "Authorization", "Bearer "+token)
		is(t, body, res.StatusCode, status)
		is(t, "a Bearer challenge", strings.HasPrefix(res.Header.Get("WWW-Authenticate"), "Bearer"), status == 401)
		c := r.kafka("")
		defer c.Close()
		is(t, "Kafka refuses where HTTP says "+body, c.bearer(token).ErrorCode == 58, status == 401)
		is(t, "Kafka's user", c.whoIs(), map[int]string{200: "billing", 403: "stranger", 401: "(closed)"}[status])
	}
	logged := string(must(os.ReadFile(log.Name())))
	is(t, "refusals are logged", strings.Contains(logged, "has expired"), true)
	for token := range tokens {
		for part := range strings.SplitSeq(token, ".") {
			is(t, "the log shows a token", strings.Contains(logged, part), false)
		}
	}

	acting, c := r.kafka(""), r.kafka("")
	defer acting.Close()
	defer c.Close()
	is(t, "acting as root", acting.sasl("OAUTHBEARER", "n,a=root,\x01auth=Bearer "+good+"\x01\x01").ErrorCode, 58)
	c.bearer(good)
	must(r.access.PutUser(t.Context(), &oncelogv1.PutUserRequest{Name: "billing", Password: []byte("secret"), Admin: new(true)}))
	is(t, "once an admin has its name, it is one", c.whoIs() == "(admin)", false)
	c.awaitCut(t)
}

func TestAnExpiredTokenEndsWhatWasNotRenewed(t *testing.T) {
	t.Parallel()
	issuer := oauthtest.NewIssuer(t)
	r := newSecureRig(t, server.Config{Settings: issuer.Serve()})
	r.allowShop("billing")
	topic := must(r.Store().EnsureTopic(t.Context(), "shop", oncelog.TopicOptions{}))
	must(topic.Append(t.Context(), oncelog.Record{Value: []byte("before")}))
	short, long := issuer.Token("billing", shortLife), issuer.Token("billing", time.Hour)

	left, renewed, changed := r.kafka(""), r.kafka(""), r.kafka("")
	for _, c := range []rawKafka{left, renewed, changed} {
		defer c.Close()
		if life := c.bearer(short).SessionLifetimeMillis; life <= 0 || life > shortLife.Milliseconds() {
			t.Fatalf("the login lasts %d ms", life)
		}
	}
	is(t, "renewing with another mechanism", renewed.sasl("PLAIN", "\x00root\x00"+passwordOf("root")).ErrorCode, 34)
	is(t, "the renewed login is long", renewed.bearer(long).SessionLifetimeMillis > shortLife.Milliseconds(), true)
	is(t, "renewing as another user", changed.bearer(issuer.Token("other", time.Hour)).ErrorCode, 58)
	is(t, "after that", changed.whoIs(), "(closed)")

	req := must(http.NewRequestWithContext(t.Context(), "GET", r.URL()+"/v1/topics/shop/records?follow=true", nil))
	req.Header.Set("Authorization", "Bearer "+short)
	stream := must(r.http.Do(req))
	defer stream.Body.Close()
	is(t, "the stream's status", stream.StatusCode, 200)

	var current atomic.Pointer[string]
	current.Store(&short)
	remote := must(client.Dial(r.URL(), client.WithToken(func(context.Context) (string, error) { return *current.Load(), nil })))
	defer remote.Close()
	for record, err := range must(remote.Topic(t.Context(), "shop")).Partition(0).Read(t.Context(), oncelog.Follow()) {
		if check(err); string(record.Value) == "after" {
			break
		}
		current.Store(&long)
		left.awaitCut(t)
		must(topic.Append(t.Context(), oncelog.Record{Value: []byte("after")}))
	}
	body, err := io.ReadAll(stream.Body)
	if os.IsTimeout(err) || !strings.Contains(string(body), "before") || strings.Contains(string(body), `"after"`) {
		t.Errorf("the stream gave %s and %v", body, err)
	}
	is(t, "the renewed connection", renewed.whoIs(), "billing")
}

func TestAPasswordLoginLastsForMaxReauthMs(t *testing.T) {
	t.Parallel()
	r := newSecureRig(t, server.Config{Settings: map[string]string{"connections.max.reauth.ms": shortLife.String()}})
	c, halfway := r.kafka("ann"), r.kafka("ann")
	defer c.Close()
	defer halfway.Close()
	halfway.ask(&kmsg.SASLHandshakeRequest{Version: 1, Mechanism: "PLAIN"})
	is(t, "a request in the middle of a renewal", halfway.whoIs(), "(closed)")
	if resp := c.sasl("PLAIN", "\x00ann\x00"+passwordOf("ann")); resp.ErrorCode != 0 || resp.SessionLifetimeMillis <= 0 || resp.SessionLifetimeMillis > shortLife.Milliseconds() {
		t.Errorf("renewing gives %+v", resp)
	}
	c.awaitCut(t)
}

func TestACertificateLogsIn(t *testing.T) {
	t.Parallel()
	nodes, clients := certstest.NewAuthority(t), certstest.NewAuthority(t)
	files := nodes.Issue(t.TempDir(), "node")
	holder := func(ca *certstest.Authority, name, unit string, life time.Duration) *tls.Config {
		return nodes.ClientWith(ca.IssueClient(pkix.Name{CommonName: name, OrganizationalUnit: []string{unit}}, life))
	}
	open := func(policy, listener string) *server.Server {
		dir := t.TempDir()
		for _, u := range testUsers() {
			check(auth.AddToSeed(vfs.OS(), dir, u))
		}
		s := must(server.Open(dir, server.Config{Auth: true, HTTP: "127.0.0.1:0", TLSCertFile: files.Cert, TLSKeyFile: files.Key, Settings: map[string]string{
			"listeners": listener + "://127.0.0.1:0", "ssl.client.auth": policy, "ssl.truststore.location": clients.File,
			"ssl.principal.mapping.rules": "RULE:CN=(.*),OU=services/$1/L,RULE:(.*,OU=people)/$1/",
		}}))
		t.Cleanup(func() { check(s.Close()) })
		return s
	}
	dial := func(s *server.Server, config *tls.Config) rawKafka {
		config = config.Clone()
		config.ServerName = "localhost"
		c := rawKafka{tls.Client(must(net.Dial("tcp", s.KafkaAddr())), config)}
		check(c.SetDeadline(time.Now().Add(time.Minute)))
		t.Cleanup(func() { c.Close() })
		return c
	}
	get := func(s *server.Server, config *tls.Config, user, path string) string {
		req := must(http.NewRequestWithContext(t.Context(), "GET", s.URL()+path, nil))
		if user != "" {
			req.SetBasicAuth(user, passwordOf(user))
		}
		res, err := (&http.Transport{TLSClientConfig: config, DisableKeepAlives: true}).RoundTrip(req)
		if err != nil {
			return "(closed)"
		}
		defer res.Body.Close()
		return fmt.Sprint(res.StatusCode, " ", string(must(io.ReadAll(res.Body))))
	}
	required, requested := open("required", "SSL"), open("requested", "SSL")
	expiring := dial(required, holder(clients, "brief", "services", shortLife))
	is(t, "before it expires", expiring.whoIs(), "brief")
	billing := holder(clients, "Billing", "services", time.Hour)
	for _, c := range []struct {
		config      *tls.Config
		kafka, http string
	}{
		{billing, "billing", "403 .*user billing lacks"},
		{holder(clients, "root", "people", time.Hour), "CN=root,OU=people", "403 .*user CN=root,OU=people lacks"},
		{holder(clients, "Root", "services", time.Hour), "(closed)", "401 .*a user with a password"},
		{holder(clients, "billing", "unmapped", time.Hour), "(closed)", "401 .*none of ssl.principal.mapping.rules"},
		{holder(clients, "billing", "services", -time.Minute), "(closed)", "(closed).*"},
		{holder(nodes, "billing", "services", time.Hour), "(closed)", "(closed).*"},
		{nodes.Client(), "(closed)", "401 .*this server needs"},
	} {
		for _, s := range []*server.Server{required, requested} {
			is(t, "Kafka's user", dial(s, c.config).whoIs(), c.kafka)
			start, part, _ := strings.Cut(c.http, ".*")
			if got := get(s, c.config, "", "/metrics"); !strings.HasPrefix(got, start) || !strings.Contains(got, part) {
				t.Errorf("HTTP gives %.200s, want %s", got, c.http)
			}
		}
	}

	asAnn := func(s *server.Server, config *tls.Config) string {
		c := dial(s, config)
		c.sasl("PLAIN", "\x00ann\x00"+passwordOf("ann"))
		return c.whoIs()
	}
	is(t, "a password and a certificate", asAnn(required, billing), "ann")
	is(t, "a password where a certificate is requested", asAnn(requested, nodes.Client()), "ann")
	is(t, "a password where one is required", asAnn(required, nodes.Client()), "(closed)")
	is(t, "the same over HTTP", get(required, nodes.Client(), "root", "/metrics")[:3], "401")
	is(t, "a password and a certificate over HTTP", get(required, billing, "root", "/metrics")[:3], "200")
	is(t, "a probe", get(required, nodes.Client(), "", "/healthz"), "200 ok\n")
	is(t, "a probe with a password", get(required, nodes.Client(), "root", "/healthz")[:3], "401")
	is(t, "a certificate where SASL is promised", dial(open("required", "SASL_SSL"), billing).whoIs(), "(closed)")
	expiring.awaitCut(t)
}

func TestLoginSettingsThatWouldCheckNothingAreRefused(t *testing.T) {
	ca := certstest.NewAuthority(t)
	files, tokens := ca.Issue(t.TempDir(), "node"), oauthtest.NewIssuer(t).Serve()
	certificates := map[string]string{"ssl.client.auth": "required", "ssl.truststore.location": ca.File}
	refused := func(cfg server.Config, given map[string]string, without, complaint string) {
		cfg.Settings, cfg.TLSCertFile, cfg.TLSKeyFile = maps.Clone(given), files.Cert, files.Key
		delete(cfg.Settings, without)
		if _, err := server.Open(t.TempDir(), cfg); !strings.Contains(fmt.Sprint(err), complaint) {
			t.Errorf("%v gives %v, want %q", cfg.Settings, err, complaint)
		}
	}
	for _, given := range []map[string]string{tokens, certificates} {
		refused(server.Config{}, given, "", "--auth")
		for name := range given {
			refused(server.Config{Auth: true}, given, name, name)
		}
	}
	refused(server.Config{Auth: true, TLSPeerCAFile: ca.File}, certificates, "", "could act as a node")
	refused(server.Config{Auth: true}, map[string]string{"ssl.principal.mapping.rules": "RULE:(/x/"}, "", "ssl.principal.mapping.rules")
}
