// Segment one frame with a model from urma export, on ONNX Runtime. The graph holds all preprocessing.
//
//   segment model.onnx frame.ppm labels.pgm
//
// The frame is a binary PPM, which is plain RGB bytes after a header. It has the size that the model takes:
// export with --camera WxH for your camera's. Each pixel of labels.pgm is a class's index.

#include <onnxruntime_cxx_api.h>

#include <array>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <stdexcept>
#include <string>
#include <vector>

struct Frame {
    int64_t width = 0, height = 0;
    std::vector<uint8_t> rgb;  // row by row, red first. OpenCV gives blue first, so convert its frames
};

Frame read_ppm(const std::string& path) {
    std::ifstream file(path, std::ios::binary);
    Frame frame;
    std::string magic, comment;
    int64_t white = 0;
    file >> magic;
    for (int64_t* number : {&frame.width, &frame.height, &white}) {
        while ((file >> std::ws).peek() == '#') std::getline(file, comment);
        file >> *number;
    }
    const auto fits = [](int64_t side) { return side > 0 && side <= 8192; };
    if (!file || magic != "P6" || white != 255 || !fits(frame.width) || !fits(frame.height))
        throw std::runtime_error(path + " is not an 8-bit binary PPM of up to 8192 pixels a side");
    frame.rgb.resize(frame.width * frame.height * 3);
    if (!file.ignore().read(reinterpret_cast<char*>(frame.rgb.data()), frame.rgb.size()))
        throw std::runtime_error(path + " ends early");
    return frame;
}

void write_pgm(const std::string& path, const uint8_t* labels, int64_t width, int64_t height) {
    std::ofstream file(path, std::ios::binary);
    file << "P5\n" << width << ' ' << height << "\n255\n";
    if (!file.write(reinterpret_cast<const char*>(labels), width * height).flush())
        throw std::runtime_error(path + " cannot be written");
}

int main(int argc, char** argv) try {
    if (argc != 4) throw std::runtime_error("Give three files: model.onnx frame.ppm labels.pgm");

    // Once, at start-up. For a GPU, call options.AppendExecutionProvider_CUDA_V2 here.
    Ort::Env env;
    env.DisableTelemetryEvents();
    Ort::SessionOptions options;
    Ort::Session session(env, std::filesystem::path(argv[1]).c_str(), options);
    Ort::AllocatorWithDefaultOptions allocator;
    if (auto classes = session.GetModelMetadata().LookupCustomMetadataMapAllocated("urma.classes", allocator))
        std::cout << "Classes: " << classes.get() << '\n';

    // For each frame. The tensor borrows the frame's memory.
    Frame frame = read_ppm(argv[2]);
    const std::array<int64_t, 4> shape{1, frame.height, frame.width, 3};
    const auto memory = Ort::MemoryInfo::CreateCpu(OrtDeviceAllocator, OrtMemTypeDefault);
    const auto image =
        Ort::Value::CreateTensor(memory, frame.rgb.data(), frame.rgb.size(), shape.data(), shape.size());
    const char *input = "image", *output = "labels";
    const auto results = session.Run(Ort::RunOptions{nullptr}, &input, &image, 1, &output, 1);
    write_pgm(argv[3], results[0].GetTensorData<uint8_t>(), frame.width, frame.height);
} catch (const std::exception& error) {
    std::cerr << "Error: " << error.what() << '\n';
    return 1;
}
