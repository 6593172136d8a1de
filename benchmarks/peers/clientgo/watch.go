package main

import (
	"hash/crc32"
	"os"
	"strconv"
	"sync"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/dynamic/dynamicinformer"
	coordinationinformers "k8s.io/client-go/informers/coordination/v1"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
)

// newInformer also returns the function with which a handler reads its objects.
func newInformer(given task) (cache.SharedIndexInformer, func(any) bool) {
	config := &rest.Config{Host: given.Server, QPS: -1}
	config.ContentType = runtime.ContentTypeJSON
	if given.Protobuf {
		config.ContentType = runtime.ContentTypeProtobuf
	}
	client := kubernetes.NewForConfigOrDie(config)
	indexers := cache.Indexers{cache.NamespaceIndex: cache.MetaNamespaceIndexFunc}
	switch given.Plural {
	case "pods":
		return coreinformers.NewPodInformer(client, "", 0, indexers), func(object any) bool {
			pod := object.(*corev1.Pod)
			return (!given.ReadSpec || pod.Spec.NodeName != "") && pod.Status.Phase == corev1.PodRunning
		}
	case "nodes":
		return coreinformers.NewNodeInformer(client, 0, indexers), func(object any) bool {
			return object.(*corev1.Node).Status.NodeInfo.OperatingSystem == "linux"
		}
	case "leases":
		return coordinationinformers.NewLeaseInformer(client, "", 0, indexers), func(object any) bool {
			holder := object.(*coordinationv1.Lease).Spec.HolderIdentity
			return holder != nil && *holder != ""
		}
	}
	resource := schema.GroupVersionResource{Group: "example.com", Version: "v1", Resource: given.Plural}
	custom := dynamicinformer.NewFilteredDynamicInformer(dynamic.NewForConfigOrDie(config), resource, "", 0, indexers, nil)
	return custom.Informer(), func(object any) bool {
		phase, _, _ := unstructured.NestedString(object.(*unstructured.Unstructured).Object, "status", "phase")
		return phase == "Ready"
	}
}

func keyOf(namespace, name string) string {
	return cache.NewObjectName(namespace, name).String()
}

// A tally belongs to one handler, and so to one goroutine.
type tally struct{ seen, matched int }

func watch(given task, result *outcome) {
	check(os.Setenv("KUBE_FEATURE_WatchListClient", strconv.FormatBool(given.Streaming)))
	informer, matches := newInformer(given)
	check(informer.SetTransform(func(object any) (any, error) {
		object.(metav1.Object).SetManagedFields(nil)
		return object, nil
	}))
	queue, paced := newQueue(), given.Mode == "latency"
	var listed, finished sync.WaitGroup
	var tallies []*tally
	for range given.Handlers {
		count := &tally{}
		tallies = append(tallies, count)
		listed.Add(1)
		finished.Add(1)
		handle := func(object any) {
			if matches(object) {
				count.matched++
			}
			count.seen++
			meta := object.(metav1.Object)
			if !paced {
				name := meta.GetName()
				if owner := metav1.GetControllerOfNoCopy(meta); owner != nil {
					name = owner.Name
				}
				queue.Add(keyOf(meta.GetNamespace(), name))
			} else if count.seen > given.Listed {
				queue.Add(meta.GetResourceVersion())
			}
			if count.seen == given.Listed {
				listed.Done()
			}
			if count.seen == given.Listed+given.Events {
				finished.Done()
			}
		}
		_, err := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
			AddFunc:    handle,
			UpdateFunc: func(_, object any) { handle(object) },
			DeleteFunc: handle,
		})
		check(err)
	}

	clock := startStopwatch(result)
	go informer.Run(make(chan struct{}))
	listed.Wait()
	clock.synced()
	for paced && len(result.WorkedAt) < given.Events {
		key, _ := queue.Get()
		result.WorkedAt = append(result.WorkedAt, float64(time.Now().UnixNano())/1e9)
		queue.Done(key)
	}
	finished.Wait()
	clock.finished()

	for _, count := range tallies {
		result.Seen += count.seen
		result.Matched += count.matched
	}
	result.Queued = queue.Len()
	inspect(informer.GetIndexer(), result)
}

func inspect(store cache.Indexer, result *outcome) {
	for _, object := range store.List() {
		meta := object.(metav1.Object)
		line := keyOf(meta.GetNamespace(), meta.GetName()) + " " + meta.GetResourceVersion()
		result.Checksum += uint64(crc32.ChecksumIEEE([]byte(line)))
		result.Stored++
	}
	for _, namespace := range store.ListIndexFuncValues(cache.NamespaceIndex) {
		keys, err := store.IndexKeys(cache.NamespaceIndex, namespace)
		check(err)
		result.Indexed += len(keys)
	}
}
