package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/oncelog/oncelog"
	"github.com/oncelog/oncelog/client"
	"github.com/oncelog/oncelog/internal/testkit/certstest"
	"github.com/oncelog/oncelog/internal/testkit/oauthtest"
	"github.com/oncelog/oncelog/oncelogtest"
	"github.com/oncelog/oncelog/server"
)

// mirrorSource returns a server whose topic has IDs, times finer than Kafka's, a trimmed start and a cursor.
func mirrorSource(t *testing.T) *cli {
	source := newCLI(t, oncelogtest.WithSettings(map[string]string{"log.retention.ms": "604800000"}))
	source.ok("topic", "create", "orders", "--set", "dedup.window.ms=1h")
	for i := range 10 {
		source.stdin += fmt.Sprintf(`{"id":"o-%d","key":"k%d","at":%q}`+"\n", i, i%2, time.Now().Truncate(time.Second).Add(time.Duration(i)).Format(time.RFC3339Nano))
	}
	source.ok("produce", "orders", "--id", "id", "--key", "key", "--time", "at")
	source.ok("topic", "truncate", "orders", "--before", "2")
	source.ok("consume", "orders", "--cursor", "billing")
	source.ok("cursor", "seek", "billing", "--topic", "orders", "--to", "5")
	return source
}

func TestMovingWithAMirror(t *testing.T) {
	t.Parallel()
	source, c := mirrorSource(t), newCLI(t)
	source.ok("topic", "create", "taken")
	source.ok("topic", "create", "wide", "--partitions", "3", "--set", "preallocate=true")
	source.ok("acl", "add", "ann", "--allow", "read", "--topic", "ord*")
	source.ok("quota", "set", "client-id=importer", "producer_byte_rate=1MiB")
	c.ok("topic", "create", "taken")
	create := []string{"mirror", "create", "old", "--from", source.srv.KafkaAddr()}

	mentions(t, c.ok(append(create, "--dry-run")...), "orders 1 8", "dedup.window.ms=3600000 retention.ms=604800000", "wide 3 0 0 B", "billing consumer idle 1 5",
		"- importer 1.0 MiB/s", "topic taken a local topic has the same name", "setting preallocate of wide")
	c.said("would copy 2 topics")
	c.prints(`{"mirrors":[]}`+"\n", "mirror", "list", "--json")
	c.fails(exitFailure, "orders", "topic", "describe", "orders")

	c.ok(append(create, "--throttle", "10MiB")...)
	c.fails(exitFailure, "topic taken is not copied", "mirror", "status", "old", "--wait")
	mentions(t, c.ok("mirror", "--server", c.srv.URL(), "status", "old", "--partitions"), "Throttle 10.0 MiB/s", "Behind", "orders 0 10 10", "taken conflict")
	c.prints(source.ok("consume", "orders", "--json"), "consume", "orders", "--json")
	c.stdin = "late\n"
	c.fails(exitFailure, "oncelog mirror promote old", "produce", "orders")
	mentions(t, c.ok("status"), "MIRROR STATE", `Problems mirror "old" does not copy topic "taken"`)
	mentions(t, scrape(t, c.srv), `oncelog_mirror_lag{mirror="old",topic="orders"} 0`, `oncelog_mirror_failing{mirror="old"} 1`, `oncelog_mirror_behind_seconds{mirror="old",topic="wide"}`)

	mentions(t, c.ok("mirror", "verify", "old", "--topics", "orders", "--topics", "wide"), "Compared 8 records of 2 topics, and found 0 differences.")
	status, report := c.run("mirror", "verify", "old")
	if mentions(t, report, "taken - - it has not been copied"); status != exitFailure {
		t.Errorf("with a topic missing, verify exited %d", status)
	}

	c.ok("mirror", "pause", "old")
	source.stdin = "more\n"
	source.ok("produce", "orders")
	c.fails(exitFailure, "its state is paused", "mirror", "status", "old", "--wait")
	mentions(t, c.ok("mirror", "verify", "old", "--topics", "orders"), "1 offset of the source that had yet to be copied")
	c.ok("mirror", "resume", "old")
	c.ok("mirror", "alter", "old", "--throttle", "0")

	c.prints("orders\nwide\n", "mirror", "promote", "old")
	c.prints(source.ok("consume", "orders", "--cursor", "billing"), "consume", "orders", "--cursor", "billing")
	mentions(t, c.ok("mirror", "list"), "old promoted - - -")
	c.fails(exitFailure, "has been promoted", "mirror", "verify", "old")
	c.ok("mirror", "delete", "old")
	c.stdin = `{"id":"o-9"}` + "\n" + `{"id":"o-10"}` + "\n"
	c.ok("produce", "orders", "--id", "id")
	c.said("stored 1 record, 1 duplicate")
}

func TestAGroupThatWasTriedOnTheCopyFollowsItsSourceOnceDeleted(t *testing.T) {
	t.Parallel()
	source, c := mirrorSource(t), newCLI(t)
	c.ok("mirror", "create", "old", "--from", source.srv.KafkaAddr())
	c.ok("mirror", "status", "old", "--wait")
	c.ok("consume", "orders", "--cursor", "billing")
	c.ok("cursor", "delete", "billing")
	c.ok("mirror", "promote", "old")
	c.prints(source.ok("consume", "orders", "--from", "5"), "consume", "orders", "--cursor", "billing")
}

func TestWaitingForAMirrorSaysWhyItDoesNotGoOn(t *testing.T) {
	t.Parallel()
	source, c := mirrorSource(t), newCLI(t)
	c.ok("mirror", "create", "old", "--from", source.srv.KafkaAddr())
	c.ok("mirror", "status", "old", "--wait")
	if err := source.srv.Close(); err != nil {
		t.Fatal(err)
	}
	for deadline := time.Now().Add(time.Minute); !strings.Contains(c.ok("mirror", "list"), "retrying  unknown"); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("the mirror does not show that its source is gone")
		}
	}
	c.start(strings.NewReader(""), "mirror", "status", "old", "--wait").stderr.await(t, "still waiting, while the mirror retries")
	c.fails(exitFailure, "--force", "mirror", "promote", "old")
	c.prints("orders\n", "mirror", "promote", "old", "--force")
	c.said("warning: the source was not asked")
}

func scrape(t *testing.T, srv *server.Server) string {
	res, err := http.Get(srv.URL() + "/metrics")
	if err != nil {
		t.Fatal(err)
	}
	defer res.Body.Close()
	body, _ := io.ReadAll(res.Body) // What is missing fails the test.
	return string(body)
}

func TestMirrorsInGo(t *testing.T) {
	t.Parallel()
	source, c, ctx := mirrorSource(t), newCLI(t), t.Context()
	if _, err := c.srv.Store().Mirrors(); !errors.Is(err, oncelog.ErrNeedsServer) {
		t.Errorf("the library answered %v", err)
	}
	check := func(err error) {
		if t.Helper(); err != nil {
			t.Fatal(err)
		}
	}
	store, err := client.Dial(c.srv.URL())
	check(err)
	defer store.Close()
	mirrors, err := store.Mirrors()
	check(err)
	opts, err := client.ReadKafkaConfig(c.file("client.properties", "bootstrap.servers="+source.srv.KafkaAddr()))
	check(err)
	if plan, err := mirrors.Preview(ctx, "old", opts); err != nil || len(plan.Topics) != 1 || plan.Topics[0].Offsets != 8 || fmt.Sprint(plan.Groups) != "[billing]" {
		t.Fatalf("the plan is %+v, %v", plan, err)
	}
	check(mirrors.Create(ctx, "old", opts))
	c.ok("mirror", "status", "old", "--wait")
	check(mirrors.Alter(ctx, "old", oncelog.MirrorChange{Paused: new(true)}))
	if all, err := mirrors.List(ctx); err != nil || len(all) != 1 || all[0].State != "paused" || all[0].Topics[0].Bytes == 0 {
		t.Fatalf("the mirrors are %+v, %v", all, err)
	}

	// The source loses records in a way that the copy's settings do not explain.
	source.ok("topic", "alter", "orders", "--set", "cleanup.policy=compact")
	source.ok("topic", "clean", "orders")
	found, err := mirrors.Verify(ctx, "old", "")
	first := oncelog.MirrorDifference{Topic: "orders", Offset: 2, Problem: "the copy has a record that the source does not"}
	if err != nil || found.Records != 2 || found.DifferenceCount != 6 || found.Differences[0] != first {
		t.Fatalf("verify found %+v, %v", found, err)
	}

	orders, err := store.Topic(ctx, "orders")
	check(err)
	if _, err := orders.Append(ctx, oncelog.Record{}); !errors.Is(err, oncelog.ErrMirrored) {
		t.Errorf("an append gave %v", err)
	}
	if promoted, err := mirrors.Promote(ctx, "old", oncelog.PromoteOptions{Force: true}); err != nil || fmt.Sprint(promoted.Topics) != "[orders]" || len(promoted.Warnings) == 0 {
		t.Fatalf("promoting gave %+v, %v", promoted, err)
	}
	if status, err := mirrors.Status(ctx, "old"); err != nil || status.State != "promoted" {
		t.Errorf("the status is %+v, %v", status, err)
	}
	check(mirrors.Delete(ctx, "old"))
}

func TestMirrorSlips(t *testing.T) {
	t.Parallel()
	c := newCLI(t)
	create := func(more ...string) []string { return append([]string{"mirror", "create", "old"}, more...) }
	c.fails(exitUsage, "--from", create()...)
	c.fails(exitUsage, "leave it out", "mirror", "promote", "old", "--topics", "")
	c.fails(exitUsage, "'a|b'", create("--topics", "a,b")...)
	c.fails(exitUsage, "--throttle", "mirror", "alter", "old")
	c.fails(exitUsage, "--source-password-file", create("--from", c.srv.KafkaAddr(), "--source-user", "ann")...)
	c.fails(exitUsage, "not both", create("--client-config", "client.properties", "--source-tls")...)
	c.fails(exitFailure, "HOST:PORT", create("--from", "kafka-1")...)
	c.fails(exitFailure, "regular expression", create("--from", c.srv.KafkaAddr(), "--topics", "*")...)
	c.fails(exitFailure, "retention.ms", create("--from", c.srv.KafkaAddr(), "--set", "retention.sm=1")...)
	c.fails(exitFailure, "this cluster itself", create("--from", "PLAINTEXT://"+c.srv.KafkaAddr())...)
	c.fails(exitFailure, `no mirror "old"`, "mirror", "status", "old")
}

func TestMirrorLogsInToItsSource(t *testing.T) {
	t.Parallel()
	const secret = "hunter2-hunter2"
	source, dir := &cli{t: t, env: map[string]string{}}, filepath.Join(t.TempDir(), "data")
	ca, issuer, password := certstest.NewAuthority(t), oauthtest.NewIssuer(t), source.file("password", secret)
	files := ca.Issue(t.TempDir(), "node")
	source.ok("user", "add", "root", "--admin", "--data", dir, "--new-password-file", password)
	var log output
	open := func(dir string, cfg server.Config) *server.Server {
		cfg.Kafka, cfg.HTTP = "127.0.0.1:0", "127.0.0.1:0"
		srv, err := server.Open(dir, cfg)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = srv.Close() })
		return srv
	}
	source.srv = open(dir, server.Config{Auth: true, TLSCertFile: files.Cert, TLSKeyFile: files.Key, Settings: issuer.Serve()})
	source.env = map[string]string{"ONCELOG_SERVER": source.srv.URL(), "ONCELOG_TLS_CA": ca.File, "ONCELOG_USER": "root", "ONCELOG_PASSWORD_FILE": password}
	for _, topic := range []string{"orders", "unread", "unset"} {
		source.stdin = "one\n"
		source.ok("produce", topic)
	}
	source.ok("acl", "add", "mover", "--allow", "read,describe-configs", "--topic", "orders")
	source.ok("acl", "add", "mover", "--allow", "describe,describe-configs", "--topic", "unread")
	source.ok("acl", "add", "mover", "--allow", "read", "--topic", "unset")
	tokens := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		if id, given, _ := r.BasicAuth(); id != "mover" || given != secret {
			http.Error(w, "no client has the secret "+given, http.StatusUnauthorized)
			return
		}
		_ = json.NewEncoder(w).Encode(map[string]any{"access_token": issuer.Token("mover", time.Hour), "expires_in": 3600})
	}))
	defer tokens.Close()

	c := &cli{t: t, srv: open(t.TempDir(), server.Config{Logger: slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelDebug}))})}
	c.env = map[string]string{"ONCELOG_SERVER": c.srv.URL()}
	trust := "security.protocol=SASL_SSL\nssl.ca.location=" + ca.File
	login := func(mechanism, password string) string {
		return fmt.Sprintf("%s\nsasl.mechanism=%s\nsasl.jaas.config=Module required username=\"root\" password=%q;", trust, mechanism, password)
	}
	token := func(secret string) string {
		return fmt.Sprintf("%s\nsasl.mechanism=OAUTHBEARER\nsasl.oauthbearer.token.endpoint.url=%s\n"+
			"sasl.jaas.config=Module required clientId=\"mover\" clientSecret=%q;", trust, tokens.URL, secret)
	}
	var shown strings.Builder
	run := func(args ...string) string {
		_, stdout := c.run(args...)
		shown.WriteString(stdout + c.stderr)
		return stdout + c.stderr
	}
	create := func(properties string, more ...string) string {
		return run(append([]string{"mirror", "create", "old", "--from", source.srv.KafkaAddr(), "--client-config", c.file("client.properties", properties)}, more...)...)
	}
	for properties, want := range map[string][]string{
		login("PLAIN", secret):             {"would copy 3 topics", "mover allow read topic orders", "password root", "stored and not enforced"},
		login("SCRAM-SHA-256", secret):     {"would copy 3 topics"},
		login("SCRAM-SHA-512", secret+"!"): {"refused the login"},
		token(secret):                      {"would copy 1 topic (unknown size)", "unread the source's user lacks the right to read", "unset the source's user lacks the right to describe", "acl all"},
		token(secret + "!"):                {"token endpoint answered with status 401"},
		"security.protocol=SSL":            {"certificate is not accepted"},
		"security.protocol=PLAINTEXT":      {"check security.protocol"},
	} {
		mentions(t, create(properties, "--dry-run"), want...)
	}

	mentions(t, run("mirror", "create", "old", "--from", source.srv.KafkaAddr(), "--dry-run",
		"--source-tls-ca", ca.File, "--source-user", "root", "--source-password-file", password), "would copy 3 topics")
	mentions(t, run("mirror", "create", "old", "--from", "root:"+secret+"@"+source.srv.KafkaAddr()), "HOST:PORT")

	mentions(t, create(login("SCRAM-SHA-512", secret), "--topics", "orders"), "created mirror old")
	mentions(t, run("mirror", "alter", "old", "--client-config", c.file("client.properties", token(secret+"!"))), "status 401")
	mentions(t, run("mirror", "alter", "old", "--client-config", c.file("client.properties", token(secret))), "altered mirror old")
	if err := os.Remove(ca.File); err != nil { // The server has its content.
		t.Fatal(err)
	}
	mentions(t, run("mirror", "status", "old", "--wait", "--json"), `"lag":0`)
	mentions(t, run("mirror", "verify", "old"), "Compared 1 record of 1 topic, and found 0 differences.")
	if all := run("mirror", "list", "--json") + run("status", "--json") + shown.String() + scrape(t, c.srv) + log.String(); strings.Contains(all, secret) {
		t.Errorf("a secret is shown in:\n%s", all)
	}
}
