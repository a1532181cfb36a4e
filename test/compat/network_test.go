package compat

import (
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/oncelog/oncelog/internal/testkit/testrig"
)

// A network carries the traffic between a cluster's nodes through proxies, and
// can cut any direction of any link. A cut link holds its bytes until it heals,
// as TCP does.
type network struct {
	nodes testrig.Cluster

	mu     sync.Mutex
	healed *sync.Cond
	cuts   map[link]bool
}

// A link is one direction between two nodes, by index.
type link struct{ from, to int }

// intercept gives each member a proxy's address in the list of members.
func (w *network) intercept(t *testing.T) func(testrig.Cluster) {
	w.healed, w.cuts = sync.NewCond(&w.mu), map[link]bool{}
	t.Cleanup(w.heal)
	return func(nodes testrig.Cluster) {
		w.nodes = nodes
		if len(nodes) == 1 {
			return
		}
		var members []string
		for i, n := range nodes {
			members = append(members, fmt.Sprintf("%d=%s", i+1, startProxy(t, n.PeerAddr, w.carrier(i))))
		}
		for _, n := range nodes {
			n.Argv[slices.Index(n.Argv, "--cluster")+1] = strings.Join(members, ",")
		}
	}
}

func (w *network) carrier(server int) func(net.Conn, bool, io.Writer, io.Reader) {
	return func(client net.Conn, toServer bool, dst io.Writer, src io.Reader) {
		l := link{w.dialer(client), server}
		if l.from < 0 {
			return // Its process has died.
		}
		if !toServer {
			l.from, l.to = l.to, l.from
		}
		for buf := make([]byte, 64<<10); ; {
			n, readErr := src.Read(buf)
			w.mu.Lock()
			for w.cuts[l] {
				w.healed.Wait()
			}
			w.mu.Unlock()
			if _, err := dst.Write(buf[:n]); err != nil || readErr != nil {
				return
			}
		}
	}
}

// dialer finds the node that holds the other end of a connection, or returns -1.
func (w *network) dialer(conn net.Conn) int {
	port := func(a net.Addr) string { return fmt.Sprintf(":%04X", a.(*net.TCPAddr).Port) }
	table, _ := os.ReadFile("/proc/net/tcp") // Without it, no node is found.
	for line := range strings.Lines(string(table)) {
		const local, remote, inode = 1, 2, 9
		if f := strings.Fields(line); strings.HasSuffix(f[local], port(conn.RemoteAddr())) && strings.HasSuffix(f[remote], port(conn.LocalAddr())) {
			return slices.IndexFunc(w.nodes, func(n *testrig.Node) bool { return slices.Contains(n.OpenFiles(), "socket:["+f[inode]+"]") })
		}
	}
	return -1
}

func (w *network) cut(links ...link) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, l := range links {
		w.cuts[l] = true
	}
}

func (w *network) isolate(node int) {
	for other := range w.nodes {
		w.cut(link{node, other}, link{other, node})
	}
}

func (w *network) heal() {
	w.mu.Lock()
	defer w.mu.Unlock()
	clear(w.cuts)
	w.healed.Broadcast()
}
