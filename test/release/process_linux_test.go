package release

import (
	"cmp"
	"fmt"
	"net/http"
	"os"
	"testing"

	oncelogv1 "github.com/oncelog/oncelog/api/oncelog/v1"
	"github.com/oncelog/oncelog/api/oncelog/v1/oncelogv1connect"
	"github.com/oncelog/oncelog/internal/testkit/testrig"
)

// release is the commit that writes fixtures, and that an upgrade starts from.
var release = cmp.Or(os.Getenv("ONCELOG_RELEASE"), "87b177b")

// startRelease starts nodes of the release, with ports and directories of their own.
func startRelease(t *testing.T, nodes int, settings ...string) testrig.Cluster {
	c := must(testrig.Oncelog(testrig.Options{Dir: t.TempDir(), Nodes: nodes, Settings: settings, Binary: must(testrig.Release(release))}))
	t.Cleanup(func() {
		c.Kill()
		for _, n := range c {
			if t.Failed() {
				t.Log(n.LogTail())
			}
		}
	})
	check(c.Start())
	awaitSettled(t, c)
	return c
}

func status(t *testing.T, n *testrig.Node) (*oncelogv1.GetClusterResponse, error) {
	return oncelogv1connect.NewClusterServiceClient(http.DefaultClient, n.URL()).GetCluster(t.Context(), new(oncelogv1.GetClusterRequest))
}

// awaitSettled waits, as the manual tells an operator to, until no shard needs attention.
func awaitSettled(t *testing.T, c testrig.Cluster) {
	t.Helper()
	for _, n := range c {
		eventually(t, func() error {
			s, err := status(t, n)
			if err == nil && (s.Stale || len(s.Shards) > 0) {
				err = fmt.Errorf("the cluster has not settled: %v", s)
			}
			return err
		})
	}
}
