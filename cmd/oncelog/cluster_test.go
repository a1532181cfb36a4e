package main

import (
	"fmt"
	"net"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/oncelog/oncelog/internal/testkit/certstest"
)

const anyPort = "127.0.0.1:0"

// servedNode is a member that `oncelog serve` runs.
type servedNode struct {
	*running
	url string
}

// freePeers returns loopback addresses that were free a moment ago, and them as a --cluster.
func freePeers(t *testing.T, n int) (peers []string, list string) {
	var entries []string
	for i := range n {
		probe, err := net.Listen("tcp", anyPort)
		if err != nil {
			t.Fatal(err)
		}
		defer probe.Close()
		peers, entries = append(peers, probe.Addr().String()), append(entries, fmt.Sprint(i+1, "=", probe.Addr()))
	}
	return peers, strings.Join(entries, ",")
}

func (c *cli) serveNode(root string, id int, peer string, flags ...string) servedNode {
	r := c.start(nil, slices.Concat([]string{
		"serve", "--data", devNodeDir(root, id), "--node-id", fmt.Sprint(id), "--peer", peer, "--kafka", anyPort, "--http", anyPort,
	}, flags)...)
	return servedNode{r, regexp.MustCompile(`https?://\S+`).FindString(r.stderr.await(c.t, "serving"))}
}

// awaitStatus repeats `cluster status` until it matches, taking any run of white space for one space.
func (c *cli) awaitStatus(pattern string) {
	c.t.Helper()
	want := regexp.MustCompile(pattern)
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(50 * time.Millisecond) {
		_, out := c.run("cluster", "status")
		if want.MatchString(strings.Join(strings.Fields(out+c.stderr), " ")) {
			return
		}
		if time.Now().After(deadline) {
			c.t.Fatalf("waited for %s in:\n%s%s", pattern, out, c.stderr)
		}
	}
}

const allWell = ` 0 of [1-9]\d* shards need attention`

func TestDevRunsAClusterThatCanBeRearranged(t *testing.T) {
	t.Parallel()
	c, dir := &cli{t: t, env: map[string]string{}}, t.TempDir()
	dev := func() *running {
		r := c.start(nil, "dev", "--nodes", "3", "--data", dir, "--kafka", anyPort, "--http", anyPort)
		c.env["ONCELOG_SERVER"] = regexp.MustCompile(`http://\S+`).FindString(r.stderr.await(t, "Ctrl-C"))
		return r
	}
	first := dev()
	c.stdin = "a\nb\n"
	c.ok("produce", "t")
	c.ok("ids", "create", "s", "--shards", "1")
	if status := first.stop(); status != 0 {
		t.Fatalf("dev exited %d: %s", status, &first.stderr)
	}
	c.fails(exitFailure, "made with --nodes 3", "dev", "--data", dir, "--kafka", anyPort, "--http", anyPort)

	second := dev() // Every node now has another peer address.
	c.ok("cluster", "move", "t", "0", "--to", "3,2")
	c.ok("cluster", "move", "--ids", "s", "0", "--to", "2")
	if all := c.ok("cluster", "status", "--all"); !regexp.MustCompile(`t-0 +\S+ +\d+ +3,2 .*\nids/s-0 +\S+ +\d+ +2 `).MatchString(all) {
		t.Errorf("after the moves:\n%s", all)
	}
	c.fails(exitFailure, "not being moved", "cluster", "move", "t", "0", "--cancel")
	c.fails(exitFailure, "node 7 is not a member", "cluster", "move", "t", "0", "--to", "7")
	c.fails(exitUsage, "--to or --cancel", "cluster", "move", "t", "0")

	c.ok("cluster", "drain", "3", "--dry-run")
	c.said("13 shards will have fewer replicas until another node joins or returns would move 14 replicas off node 3")
	c.ok("cluster", "drain", "3")
	c.awaitStatus(`3 up, draining - \S+ \S+ \S+ 0 0`)
	c.ok("cluster", "remove", "3")
	second.stderr.await(t, "node 3 has been removed")
	c.prints("a\nb\n", "consume", "t")
}

func TestRecoveringAsTheManualSays(t *testing.T) {
	t.Parallel()
	c, dir := &cli{t: t, env: map[string]string{}}, t.TempDir()
	peers, list := freePeers(t, 3)
	var nodes []servedNode
	for i, peer := range peers {
		nodes = append(nodes, c.serveNode(dir, i+1, peer, "--cluster", list))
	}
	c.env["ONCELOG_SERVER"] = nodes[0].url
	c.awaitStatus(allWell)
	c.ok("topic", "create", "t")
	nodes[2].stop() // From here on no write is acknowledged without node 1.
	c.stdin = "kept\n"
	c.ok("produce", "t")
	nodes[1].stop()
	c.awaitStatus("cannot reach a majority")
	recovery := []string{"cluster", "recover", "--data", devNodeDir(dir, 1), "--lost"}
	c.fails(exitFailure, "in use", append(recovery, "2,3")...)
	nodes[0].stop()

	c.fails(exitFailure, "node 1, which --lost names", append(recovery, "1,2")...)
	c.fails(exitUsage, "--lost is required", recovery[:4]...)
	c.fails(exitFailure, "does not know as members", append(recovery, "2,7")...)
	c.ok(append(recovery, "3")...)
	c.said("waits for nodes [2]")
	c.ok(append(recovery[:4:4], "--cancel")...)
	c.said("is cancelled")
	for _, args := range [][]string{{"2,3", "--dry-run"}, {"2,3"}} {
		mentions(t, c.ok(append(recovery, args...)...), "t-0 voters [1 2 3] kept through entry")
		c.said("even if it was acknowledged")
	}
	c.env["ONCELOG_SERVER"] = c.serveNode(dir, 1, peers[0], "--cluster", list).url
	c.start(nil, "cluster", "remove", "2").stderr.await(t, "removed node 2")
	c.ok("cluster", "remove", "3")
	c.prints("kept\n", "consume", "t")
}

func TestASecureClusterIsJoinedThroughAName(t *testing.T) {
	t.Parallel()
	ca, dir := certstest.NewAuthority(t), t.TempDir()
	secure := func(by *certstest.Authority, more ...string) []string {
		files := by.Issue(t.TempDir(), "node")
		return append([]string{"--auth", "--tls-cert", files.Cert, "--tls-key", files.Key, "--tls-peer-ca", ca.File}, more...)
	}
	c := &cli{t: t, env: map[string]string{}}
	password := c.file("password", "a long secret\n")
	c.ok("user", "add", "root", "--admin", "--data", devNodeDir(dir, 1), "--new-password-file", password)
	peers, _ := freePeers(t, 1)
	name := strings.Replace(peers[0], "127.0.0.1", "localhost", 1)
	c.serveNode(dir, 1, peers[0], secure(ca)...)
	stranger := c.start(nil, append([]string{"serve", "--data", filepath.Join(dir, "stranger"), "--node-id", "3", "--peer", anyPort,
		"--kafka", anyPort, "--http", anyPort}, secure(certstest.NewAuthority(t), "--join", name)...)...)
	second := c.serveNode(dir, 2, anyPort, secure(ca, "--join", name)...)

	c.env["ONCELOG_SERVER"], c.env["ONCELOG_TLS_CA"] = second.url, ca.File
	c.awaitStatus("needs a login")
	c.env["ONCELOG_USER"], c.env["ONCELOG_PASSWORD_FILE"] = "root", password
	c.awaitStatus(`2 up - \S+ \S+ \S+ 13 \d+ \d+` + allWell)
	c.stdin = "a\n"
	c.ok("produce", "t")
	c.prints("a\n", "consume", "t")

	mentions(t, stranger.stderr.await(t, "waiting to join"), "certificate")
	if status := stranger.stop(); status != 0 {
		t.Errorf("stopped while it waited to join, serve exited %d: %s", status, &stranger.stderr)
	}
}
