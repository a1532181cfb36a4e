package server_test

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/oncelog/oncelog"
	oncelogv1 "github.com/oncelog/oncelog/api/oncelog/v1"
	"github.com/oncelog/oncelog/api/oncelog/v1/oncelogv1connect"
	"github.com/oncelog/oncelog/internal/apiclient"
	"github.com/oncelog/oncelog/internal/base/vfs"
	"github.com/oncelog/oncelog/internal/security/auth"
	"github.com/oncelog/oncelog/internal/testkit/certstest"
	"github.com/oncelog/oncelog/server"
)

func TestASecureClusterKeepsIDsThroughARotationAndAFailover(t *testing.T) {
	t.Parallel()
	ca, ctx := certstest.NewAuthority(t), t.Context()
	nodes := foundCluster(t, 3, func(cfg *server.Config) {
		files := ca.Issue(t.TempDir(), fmt.Sprint(cfg.NodeID))
		cfg.Auth, cfg.TLSCertFile, cfg.TLSKeyFile, cfg.TLSPeerCAFile = true, files.Cert, files.Key, files.PeerCA
	})

	// The peer port hangs up on a certificate from elsewhere.
	foreign, config := certstest.NewAuthority(t).Issue(t.TempDir(), "stranger"), ca.Client()
	config.Certificates = []tls.Certificate{must(tls.LoadX509KeyPair(foreign.Cert, foreign.Key))}
	conn := must(tls.Dial("tcp", nodes[0].PeerAddr(), config))
	defer conn.Close()
	check(conn.SetDeadline(time.Now().Add(patience)))
	if _, err := io.ReadAll(conn); err == nil || errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("a stranger on the peer port gets %v", err)
	}

	// A user added to one stopped node can log in at another.
	nodes[2].stop()
	check(auth.AddToSeed(vfs.OS(), nodes[2].dir, testUsers()[0]))
	nodes[2].start().await()
	root := must(apiclient.New(apiclient.Config{Addresses: nodes[1].URL(), TLS: ca.Client(), User: "root", Password: passwordOf("root")}))
	defer root.Close()
	service := apiclient.Stub(root, oncelogv1connect.NewIDServiceClient)
	soon(t, "root can log in", func() bool {
		_, err := service.CreateIDSet(ctx, &oncelogv1.CreateIDSetRequest{Set: &oncelogv1.IDSet{Name: "s", LockTimeoutMs: 3_600_000}, Ensure: true})
		return err == nil
	})

	var ids []string
	for i := range 60 {
		ids = append(ids, fmt.Sprint(i))
	}
	// answers repeats a call through elections, and counts each status.
	answers := func(call func() (oncelog.IDResult, error)) (counts map[oncelog.IDStatus]int) {
		soon(t, "every shard answers", func() bool {
			res, err := call()
			counts = map[oncelog.IDStatus]int{}
			for _, status := range res.Status {
				counts[status]++
			}
			return err == nil && counts[oncelog.IDError] == 0
		})
		return counts
	}
	first, last := must(nodes[0].Store().IDSet(ctx, "s")), must(nodes[2].Store().IDSet(ctx, "s"))
	answers(func() (oncelog.IDResult, error) { return first.Lock(ctx, "one", ids[:50]...) })
	answers(func() (oncelog.IDResult, error) { return first.Commit(ctx, "one", ids[:10]...) })
	must(service.RotateKey(ctx, &oncelogv1.RotateKeyRequest{}))
	answers(func() (oncelog.IDResult, error) { return first.Commit(ctx, "one", ids[10:30]...) })
	nodes[0].stop()
	if got := fmt.Sprint(answers(func() (oncelog.IDResult, error) { return last.Lock(ctx, "two", ids...) })); got != "map[locked:10 busy:20 exists:30]" {
		t.Fatalf("after the failover the statuses are %s", got)
	}
}

func TestAClusterWithNoUserSaysHowToAddOne(t *testing.T) {
	t.Parallel()
	log := must(os.Create(filepath.Join(t.TempDir(), "log")))
	t.Cleanup(func() { log.Close() })
	nodes := foundCluster(t, 3, func(cfg *server.Config) {
		cfg.Auth, cfg.Insecure, cfg.Logger = true, true, slog.New(slog.NewTextHandler(log, nil))
	})
	soon(t, "each node gives the command", func() bool {
		text := string(must(os.ReadFile(log.Name())))
		return !slices.ContainsFunc(nodes, func(m *member) bool { return !strings.Contains(text, "oncelog user add NAME --admin --data "+m.dir) })
	})
}
