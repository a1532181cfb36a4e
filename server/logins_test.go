package server_test

import (
	"bufio"
	"context"
	"errors"
	"net/http"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/oncelog/oncelog"
	"github.com/oncelog/oncelog/internal/base/vfs"
	"github.com/oncelog/oncelog/internal/security/auth"
	"github.com/oncelog/oncelog/server"
)

const authLeftOut = "started without --auth"

func TestANodeThatRequiredLoginsDoesNotStartWithTheFlagLeftOut(t *testing.T) {
	t.Parallel()
	ctx, r, other := t.Context(), newSecureRig(t, server.Config{}), t.TempDir()
	check(r.Store().Backup(ctx, filepath.Join(other, "backup")))
	check(oncelog.Restore(ctx, filepath.Join(other, "backup"), filepath.Join(other, "data")))
	check(r.Close())

	// The library is the owner, and leaves the requirement as it is.
	store := must(oncelog.Open(r.dir, nil))
	must(store.CreateTopic(ctx, "t", oncelog.TopicOptions{}))
	check(store.Close())

	for _, dir := range []string{r.dir, filepath.Join(other, "data")} {
		for _, cfg := range []server.Config{{}, {Insecure: true}} {
			srv, err := server.Open(dir, cfg)
			if err == nil {
				check(srv.Close())
			}
			if err == nil || !strings.Contains(err.Error(), authLeftOut) {
				t.Fatalf("without --auth, a start gives %v", err)
			}
		}
		check(must(server.Open(dir, server.Config{AuthOff: true})).Close())
		check(must(server.Open(dir, server.Config{})).Close())
	}
}

func TestAMemberWithTheFlagLeftOutServesNoClient(t *testing.T) {
	t.Parallel()
	answers := func(m *member, status int, text string) {
		t.Helper()
		r := &secureRig{Server: m.Server, t: t, http: &http.Client{Timeout: patience}}
		soon(t, http.StatusText(status), func() bool {
			res, body := r.send("", "GET", "/v1/topics/t/records", "")
			return res.StatusCode == status && strings.Contains(body, text)
		})
	}
	restart := func(m *member, on, off bool) {
		m.stop()
		m.cfg.Auth, m.cfg.AuthOff = on, off
		m.start()
	}
	nodes := foundCluster(t, 3, func(cfg *server.Config) { cfg.AuthOff, cfg.Insecure = true, true })
	must(nodes[0].Store().CreateTopic(t.Context(), "t", oncelog.TopicOptions{}))
	for _, m := range nodes {
		answers(m, http.StatusOK, "")
		restart(m, true, false)
		answers(m.await(), http.StatusUnauthorized, "")
	}

	joined := joining(t, 4, nodes[0]).start()
	answers(joined, http.StatusForbidden, authLeftOut)
	producer := must(kgo.NewClient(kgo.SeedBrokers(joined.KafkaAddr()), kgo.DisableIdempotentWrite()))
	defer producer.Close()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	if err := producer.ProduceSync(ctx, &kgo.Record{Topic: "t"}).FirstErr(); !errors.Is(err, kerr.TopicAuthorizationFailed) && !errors.Is(err, kerr.ClusterAuthorizationFailed) {
		t.Errorf("producing through it gives %v", err)
	}
	restart(nodes[2], false, false)
	answers(nodes[2], http.StatusForbidden, authLeftOut)

	for _, m := range nodes {
		restart(m, false, true)
		answers(m.await(), http.StatusOK, "")
	}
	answers(joined, http.StatusOK, "")
}

// addTestUsers gives a cluster the test users, through a restart of one member with --auth.
func (m *member) addTestUsers() {
	m.stop()
	for _, u := range testUsers() {
		check(auth.AddToSeed(vfs.OS(), m.dir, u))
	}
	m.cfg.Auth = true
	m.start().await().untilLoggedIn("root")
}

func (m *member) rig() *secureRig {
	return &secureRig{Server: m.Server, t: m.t, http: &http.Client{Transport: new(http.Transport), Timeout: patience}}
}

func (m *member) untilLoggedIn(user string) {
	soon(m.t, user+" can log in", func() bool {
		_, body := m.rig().send(user, "GET", "/v1/login", "")
		return strings.Contains(body, user)
	})
}

// readOnlyCopy joins a read-only node that has the topic t, with one record that says "secret".
func readOnlyCopy(voter *member) *member {
	ctx, reader := voter.t.Context(), joining(voter.t, 2, voter)
	reader.cfg.ReadOnly, reader.cfg.Auth, reader.cfg.Insecure = true, voter.cfg.Auth, true
	topic := must(reader.start().await().Store().CreateTopic(ctx, "t", oncelog.TopicOptions{}))
	must(topic.Append(ctx, oncelog.Record{Value: []byte("secret")}))
	must(topic.Clean(ctx)) // It waits for every copy.
	return reader
}

// tail returns the first line of the answer to a tailing read of the topic t, or why none came in time.
func (m *member) tail(user string, wait time.Duration) string {
	ctx, cancel := context.WithTimeout(m.t.Context(), wait)
	defer cancel()
	req := must(http.NewRequestWithContext(ctx, "GET", m.URL()+"/v1/topics/t/records?follow", nil))
	if user != "" {
		req.SetBasicAuth(user, passwordOf(user))
	}
	res, err := m.rig().http.Do(req)
	if err != nil {
		return err.Error()
	}
	defer res.Body.Close()
	line, err := bufio.NewReader(res.Body).ReadString('\n')
	if err != nil {
		return err.Error()
	}
	return line
}

func TestAMemberThatWasDownWhileLoginsWereTurnedOnLetsNobodyIn(t *testing.T) {
	t.Parallel()
	voter := newMember(t, server.Config{Peer: "127.0.0.1:0", Insecure: true}).start().await()
	reader := readOnlyCopy(voter)
	reader.stop()
	voter.addTestUsers()
	voter.stop()

	if line := reader.start().tail("", patience); !strings.Contains(line, "who may use it") {
		t.Errorf("before it has caught up, it answers %s", line)
	}
	voter.start()
	soon(t, "it learns of the logins", func() bool { return strings.Contains(reader.tail("", patience), authLeftOut) })
}

func TestAReadOnlyNodeThatIsCutOffServesNoUser(t *testing.T) {
	t.Parallel()
	voter := newMember(t, server.Config{Peer: "127.0.0.1:0", Insecure: true}).start().await()
	voter.addTestUsers()
	reader := readOnlyCopy(voter)
	if line := reader.tail("root", patience); !strings.Contains(line, "secret") {
		t.Fatalf("in touch with the cluster, it answers %s", line)
	}
	voter.stop()
	soon(t, "it notices", func() bool {
		res, _ := reader.rig().send("", "GET", "/readyz", "")
		return res.StatusCode != http.StatusOK
	})
	if line := reader.tail("root", time.Second); strings.Contains(line, "secret") {
		t.Errorf("cut off, it answers %s", line)
	}
}
