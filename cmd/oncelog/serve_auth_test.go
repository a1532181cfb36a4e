package main

import (
	"maps"
	"testing"
)

func TestLoginsAreTurnedOffOnlyOnPurpose(t *testing.T) {
	t.Parallel()
	c, dir := &cli{t: t, env: map[string]string{}}, t.TempDir()
	c.ok("user", "add", "root", "--admin", "--data", dir, "--new-password-file", c.file("password", "a long secret\n"))
	serve := []string{"serve", "--data", dir, "--kafka", anyPort, "--http", anyPort}
	serves := func(env map[string]string, flags ...string) {
		maps.Copy(c.env, env)
		r := c.start(nil, append(serve, flags...)...)
		r.stderr.await(t, "serving")
		if status := r.stop(); status != 0 {
			t.Fatalf("serve %v exited %d: %s", flags, status, &r.stderr)
		}
		clear(c.env)
	}
	serves(nil, "--auth")
	c.fails(1, "started without --auth", serve...)
	serves(nil, "--auth=false")
	serves(map[string]string{"ONCELOG_AUTH": "true"})
	c.fails(1, "started without --auth", serve...)
	serves(map[string]string{"ONCELOG_AUTH": "false"})
	serves(nil)
}
