// Describe writes the names and types of Kubernetes' stable API to a file, for tools/generate_types.py.
// Its one argument is the file's path.
//
// Each line is a type. A kind has its group, plural and scope before its members:
//
//	apps.v1.Deployment @apps/deployments/namespaced metadata:meta.v1.ObjectMeta spec:...
//
// A member's type begins with * if its absence has a meaning, with [] for a list, and with {} for a map.
// The type `struct` is an object without members.
package main

import (
	"encoding/json"
	"maps"
	"os"
	"path"
	"reflect"
	"regexp"
	"slices"
	"strings"

	authentication "k8s.io/api/authentication/v1"
	autoscaling "k8s.io/api/autoscaling/v1"
	core "k8s.io/api/core/v1"
	policy "k8s.io/api/policy/v1"
	extensions "k8s.io/apiextensions-apiserver/pkg/client/clientset/clientset"
	extensionKinds "k8s.io/apiextensions-apiserver/pkg/client/clientset/clientset/scheme"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	must "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	aggregator "k8s.io/kube-aggregator/pkg/client/clientset_generated/clientset"
	aggregatorKinds "k8s.io/kube-aggregator/pkg/client/clientset_generated/clientset/scheme"
)

var (
	stableGroup = regexp.MustCompile(`V\d+$`)
	members     = map[string][]string{}
	kinds       = map[string]string{}
)

func nameOf(t reflect.Type) string {
	group, version := path.Split(t.PkgPath())
	return path.Base(group) + "." + version + "." + t.Name()
}

// describe returns the notation of a type, and notes the members of each struct within it.
func describe(t reflect.Type) string {
	switch t.Kind() {
	case reflect.Pointer:
		return "*" + describe(t.Elem())
	case reflect.Map:
		return "{}" + describe(t.Elem())
	case reflect.Slice:
		if t.Elem().Kind() == reflect.Uint8 {
			return "bytes"
		}
		return "[]" + describe(t.Elem())
	case reflect.Struct:
		if reflect.PointerTo(t).Implements(reflect.TypeFor[json.Unmarshaler]()) {
			return t.Name() // Its JSON is not made of its members.
		}
		if t.NumField() == 0 {
			return "struct"
		}
		name := nameOf(t)
		if _, seen := members[name]; !seen {
			members[name] = nil
			members[name] = membersOf(t)
		}
		return name
	}
	return t.Kind().String()
}

func membersOf(t reflect.Type) (found []string) {
	for field := range t.Fields() {
		wire, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		if field.Anonymous && wire == "" {
			found = append(found, membersOf(field.Type)...)
		} else if wire != "" && wire != "-" {
			found = append(found, wire+":"+describe(field.Type))
		}
	}
	slices.Sort(found)
	return found
}

func addKind(object runtime.Object, plural string, namespaced bool) {
	declared, _, err := scheme.Scheme.ObjectKinds(object)
	must.Must(err)
	scope := map[bool]string{true: "namespaced", false: "cluster"}[namespaced]
	kinds[describe(reflect.TypeOf(object).Elem())] = "@" + declared[0].Group + "/" + plural + "/" + scope
}

// addClients finds the kinds by their clients. AppsV1().Deployments(namespace) gives the plural and
// the scope, and the result of its Create gives the type.
func addClients(clientset reflect.Type) {
	for group := range clientset.Methods() {
		if !stableGroup.MatchString(group.Name) {
			continue
		}
		for client := range group.Type.Out(0).Methods() {
			if create, found := client.Type.Out(0).MethodByName("Create"); found {
				object := reflect.New(create.Type.Out(0).Elem()).Interface().(runtime.Object)
				addKind(object, strings.ToLower(client.Name), client.Type.NumIn() == 1)
			}
		}
	}
}

func main() {
	must.Must(extensionKinds.AddToScheme(scheme.Scheme))
	must.Must(aggregatorKinds.AddToScheme(scheme.Scheme))
	addClients(reflect.TypeFor[kubernetes.Interface]())
	addClients(reflect.TypeFor[extensions.Interface]())
	addClients(reflect.TypeFor[aggregator.Interface]())
	// These have no client of their own. Those without a plural are the bodies of subresources.
	addKind(&core.Binding{}, "bindings", true)
	for _, body := range []runtime.Object{&authentication.TokenRequest{}, &autoscaling.Scale{}, &policy.Eviction{}} {
		addKind(body, "", true)
	}
	for _, reply := range []any{meta.APIGroupList{}, meta.APIResourceList{}, meta.APIVersions{}, meta.Status{}} {
		describe(reflect.TypeOf(reply))
	}

	text := "# The names and types of Kubernetes' API. Written by tools/go/kubernetes/describe.\n"
	for _, name := range slices.Sorted(maps.Keys(members)) {
		words := slices.Concat([]string{name}, strings.Fields(kinds[name]), members[name])
		text += strings.Join(words, " ") + "\n"
	}
	must.Must(os.WriteFile(os.Args[1], []byte(text), 0o644))
}
