package main

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/oncelog/oncelog/server"
)

func TestUsersAndACLs(t *testing.T) {
	c, dir := &cli{t: t, env: map[string]string{}}, filepath.Join(t.TempDir(), "data")
	passwords := map[string]string{}
	for _, name := range []string{"root", "ann", "new"} {
		passwords[name] = filepath.Join(t.TempDir(), name)
		if err := os.WriteFile(passwords[name], []byte(name+" secret\n"), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	as := func(user, password string) {
		c.env["ONCELOG_USER"], c.env["ONCELOG_PASSWORD_FILE"] = user, passwords[password]
	}
	start := func() {
		srv, err := server.Open(dir, server.Config{HTTP: "127.0.0.1:0", Auth: true})
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = srv.Close() })
		c.srv, c.env["ONCELOG_SERVER"] = srv, srv.URL()
	}
	c.fails(1, "cannot be a user's name", "user", "add", "a:b", "--data", dir, "--new-password-file", passwords["root"])
	c.ok("user", "add", "root", "--admin", "--data", dir, "--new-password-file", passwords["root"])
	start()
	c.fails(1, "--server in place of --data", "user", "add", "ann", "--data", dir, "--new-password-file", passwords["ann"])
	c.fails(1, "needs a login", "topic", "list")

	as("root", "root")
	c.ok("user", "add", "ann", "--new-password-file", passwords["ann"])
	c.fails(1, "only admin", "user", "delete", "root")
	c.fails(2, "not an operation", "acl", "add", "ann", "--allow", "wirte", "--topic", "t")
	c.ok("acl", "add", "ann", "--allow", "create,Write", "--topic", "shop*")
	c.ok("acl", "add", "ann", "--deny", "all", "--topic", "shop-audit")
	c.prints(`USER  EFFECT  OPERATION  TYPE   NAME        HOST
ann   allow   write      topic  shop*       *
ann   allow   create     topic  shop*       *
ann   deny    all        topic  shop-audit  *
`, "acl", "list")

	as("ann", "ann")
	c.stdin = "one\n"
	c.ok("produce", "shop-1")
	c.fails(1, `ann lacks the right to read on topic "shop-1"`, "consume", "shop-1")
	c.stdin = "two\n"
	c.fails(1, "lacks the right", "produce", "shop-audit")
	c.fails(1, "lacks the right to alter on the cluster", "acl", "add", "ann", "--allow", "all", "--cluster")

	// A forgotten password is replaced while the server is stopped, and only once.
	_ = c.srv.Close()
	c.ok("user", "add", "root", "--data", dir, "--new-password-file", passwords["new"])
	start()
	as("root", "root")
	c.fails(1, "wrong user name or password", "user", "list")
	as("root", "new")
	c.ok("user", "add", "root", "--new-password-file", passwords["root"])
	_ = c.srv.Close()
	start()
	as("root", "root")
	c.ok("acl", "remove", "ann", "--deny", "all", "--topic", "shop-audit")
	c.fails(1, "no such ACL", "acl", "remove", "ann", "--deny", "all", "--topic", "shop-audit")
	c.ok("user", "delete", "ann")
	c.said("deleted user ann and 2 ACLs")
	c.prints("USER  ADMIN  MECHANISMS\nroot  true   SCRAM-SHA-256,SCRAM-SHA-512\n", "user", "list")
}
