package meta

import (
	"fmt"
	"testing"
	"time"

	"github.com/oncelog/oncelog/internal/security/auth"
	"github.com/oncelog/oncelog/internal/shard"
)

func TestSettingOneCredentialEndsTheOldPassword(t *testing.T) {
	type step struct {
		after          time.Duration
		sha256, sha512 string
	}
	both := step{sha256: "old", sha512: "old"}
	for name, c := range map[string]struct {
		rules uint16
		steps []step
		want  string
	}{
		"one mechanism":            {shard.Rules2, []step{both, {sha512: "new"}}, "/new"},
		"both at once":             {shard.Rules2, []step{both, {sha256: "new", sha512: "new"}}, "new/new"},
		"two steps":                {shard.Rules2, []step{both, {sha256: "new"}, {after: secondStepWithin, sha512: "new"}}, "new/new"},
		"a step that comes again":  {shard.Rules2, []step{both, {sha256: "new"}, {sha512: "new"}, {sha512: "new"}}, "new/new"},
		"a change after two steps": {shard.Rules2, []step{{sha256: "old"}, {sha512: "old"}, {sha512: "new"}}, "/new"},
		"another mechanism, later": {shard.Rules2, []step{{sha256: "old"}, {after: time.Hour, sha512: "new"}}, "/new"},
		"after the clock is reset": {shard.Rules2, []step{{sha256: "old"}, {after: -time.Hour, sha512: "new"}}, "/new"},
		"entries of the old rules": {shard.Rules1, []step{both, {sha512: "new"}}, "old/new"},
	} {
		e := &edit{View: new(View).clone(), rules: c.rules, now: time.Unix(1e9, 0)}
		for _, s := range c.steps {
			req := &CredentialsRequest{Name: "ann", Set: map[auth.Mechanism]auth.Credential{}}
			for m, password := range map[auth.Mechanism]string{auth.SHA256: s.sha256, auth.SHA512: s.sha512} {
				if password != "" {
					req.Set[m] = auth.Credential{StoredKey: []byte(password)}
				}
			}
			e.now = e.now.Add(s.after)
			if err := alterCredentials(e, req); err != nil {
				t.Fatal(err)
			}
		}
		held := e.Users["ann"].Credentials
		if got := fmt.Sprintf("%s/%s", held[auth.SHA256].StoredKey, held[auth.SHA512].StoredKey); got != c.want {
			t.Errorf("%s: the credentials are %s, want %s", name, got, c.want)
		}
	}
}
