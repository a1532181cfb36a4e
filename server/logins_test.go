package server_test

import (
	"context"
	"errors"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/oncelog/oncelog"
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
